#include "ops/attention/backward/binding.h"

#include <span>

#include "core/error.h"
#include "ops/attention/mask_binding.h"
#include "ops/tensor_check.h"

namespace tilewright::attention::backward {
namespace {

attention::Shape with_lse(const attention::Shape& family) {
  attention::Shape forward = family;
  forward.lse = true;
  return forward;
}

std::span<const std::int64_t> shape_of(const TensorView& tensor) {
  return std::span(tensor.shape).first(tensor.rank);
}

}  // namespace

Binding::Binding(const Shape& family, const Arguments& arguments)
    : forward(with_lse(family), arguments) {
  const auto& tensors = arguments.tensors;
  bind_rows(arguments);
  if (family.lse) {
    const TensorView& d_lse = tensors[kDLse];
    expect_tensor("d_lse", d_lse, DType::fp32, shape_of(tensors[kLse]));
    gradients.d_lse = static_cast<const float*>(d_lse.data);
    gradients.d_lse_batch_stride = family.packed ? 0 : d_lse.strides[0];
    gradients.d_lse_head_stride = d_lse.strides.at(d_lse.rank - 2);
  }
  if (family.uses("sinks")) {
    expect_tensor("d_sinks", tensors[kDSinks], DType::fp32, {forward.shape.heads});
    gradients.d_sinks = static_cast<float*>(tensors[kDSinks].data);
    gradients.sinks = elements_of(tensors[kSinks]);
  }
  if (family.mask_grad) bind_mask_gradient(family, arguments);
}

void Binding::bind_rows(const Arguments& arguments) {
  constexpr int kAlignment = 16;
  const auto& tensors = arguments.tensors;
  const auto bind = [&](const char* name, Slot slot, Slot like) {
    expect_tensor(name, tensors.at(slot), forward.shape.dtype, shape_of(tensors.at(like)),
                  kAlignment);
    return rows_of(tensors.at(slot));
  };
  gradients.d_out = bind("d_out", kDOut, kOut);
  gradients.dq = bind("dq", kDQ, kQ);
  gradients.dk = bind("dk", kDK, kK);
  gradients.dv = bind("dv", kDV, kV);
  const NamedTensor dq{"dq", &tensors[kDQ]}, dk{"dk", &tensors[kDK]}, dv{"dv", &tensors[kDV]};
  for (const NamedTensor& output : {dq, dk, dv}) {
    expect_writable(output.name, *output.tensor);
    expect_apart(output, {{"q", &tensors[kQ]},
                          {"k", &tensors[kK]},
                          {"v", &tensors[kV]},
                          {"out", &tensors[kOut]},
                          {"d_out", &tensors[kDOut]}});
  }
  expect_apart(dq, {dk, dv});
  expect_apart(dk, {dv});
}

void Binding::bind_mask_gradient(const Shape& family, const Arguments& arguments) {
  const TensorView& d_mask = arguments.tensors[kDMask];
  expect_tensor("d_mask", d_mask, DType::fp32, shape_of(arguments.tensors[kMask]));
  std::int64_t count = 1;
  for (int axis = d_mask.rank - 1; axis >= 0 && count > 0; count *= d_mask.shape.at(axis--)) {
    if (d_mask.shape.at(axis) > 1 && d_mask.strides.at(axis) != count) {
      throw Error(ErrorKind::usage, "d_mask must be contiguous");
    }
  }
  const attention::Shape& shape = forward.shape;
  const kernel::Matrices& bound = gradients.d_mask =
      bind_like_mask("d_mask", d_mask, DType::fp32, shape);
  gradients.d_mask_rows = d_mask.rank < 2 ? 1 : static_cast<int>(d_mask.shape.at(d_mask.rank - 2));
  gradients.d_mask_columns = static_cast<int>(d_mask.shape.at(d_mask.rank - 1));
  d_mask_bytes = count * sizeof(float);

  const auto sums = [](kernel::i64 stride, int size) { return stride == 0 && size > 1; };
  if (family.deterministic && count > 0 &&
      (sums(bound.batch_stride, shape.batch) || sums(bound.head_stride, shape.heads) ||
       sums(bound.row_stride, shape.seq_len) || sums(bound.column_stride, shape.kv_len))) {
    throw Error(
        ErrorKind::usage,
        "with deterministic=1, d_mask needs an element for each score: expand the mask, and "
        "sum its gradient afterwards");
  }
}

}  // namespace tilewright::attention::backward
