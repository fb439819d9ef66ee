#include "ops/rotary/backward/binding.h"

#include "ops/tensor_check.h"

namespace tilewright::rotary::backward {

kernel::NormBackwardParameters bind(const Shape& family, const Arguments& arguments) {
  const auto& tensors = arguments.tensors;
  const bool has_norm = family.norm != Norm::none;
  const TensorView& first = tensors[has_norm ? kQ : kDQOut];
  const auto read = [&](const char* name, Slot slot, int heads) {
    return bind_heads(family, name, tensors.at(slot), first, heads);
  };
  const auto written = [&](const char* name, Slot slot, int heads) {
    const kernel::Rows rows = read(name, slot, heads);
    expect_writable(name, tensors.at(slot));
    expect_apart({name, &tensors.at(slot)}, {{"q", &tensors[kQ]},
                                             {"k", &tensors[kK]},
                                             {"d_q_out", &tensors[kDQOut]},
                                             {"d_k_out", &tensors[kDKOut]}});
    return rows;
  };
  const auto sums = [&](const char* name, Slot slot, int heads, Norm least) -> float* {
    const TensorView& tensor = tensors.at(slot);
    if (tensor.rank == 0 || family.norm < least) return nullptr;
    expect_tensor(name, tensor, DType::fp32, {family.norm_width(heads)});
    return static_cast<float*>(tensor.data);
  };

  kernel::NormBackwardParameters b{};
  if (has_norm) b.rotary.q = read("q", kQ, family.heads);
  b.d_outs[0] = read("d_q_out", kDQOut, family.heads);
  b.rotary.q_out = written("dq", kDQ, family.heads);
  b.affine[0].weight = sums("d_q_norm", kDQNorm, family.heads, Norm::rms);
  b.affine[0].bias = sums("d_q_bias", kDQBias, family.heads, Norm::layer);
  if (family.kv_heads > 0) {
    if (has_norm) b.rotary.k = read("k", kK, family.kv_heads);
    b.d_outs[1] = read("d_k_out", kDKOut, family.kv_heads);
    b.rotary.k_out = written("dk", kDK, family.kv_heads);
    expect_apart({"dk", &tensors[kDK]}, {{"dq", &tensors[kDQ]}});
    b.affine[1].weight = sums("d_k_norm", kDKNorm, family.kv_heads, Norm::rms);
    b.affine[1].bias = sums("d_k_bias", kDKBias, family.kv_heads, Norm::layer);
  }
  bind_shared(family, arguments, first, b.rotary);
  return b;
}

kernel::RotaryParameters bind_without_norm(const Shape& family, const Arguments& arguments) {
  kernel::NormBackwardParameters b = backward::bind(family, arguments);
  b.rotary.q = b.d_outs[0];
  b.rotary.k = b.d_outs[1];
  return b.rotary;
}

}  // namespace tilewright::rotary::backward
