#include "ops/rotary/binding.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "ops/tensor_check.h"

namespace tilewright::rotary {
namespace {

constexpr int kVectorBytes = 16;

int alignment(const Shape& family, DType dtype) {
  return std::min(kVectorBytes, widest_vector(family) * dtype_bytes(dtype));
}

void expect_outputs_apart(const Shape& family, const Arguments& arguments) {
  const NamedTensor q{"q", &arguments.tensors[kQ]};
  const NamedTensor k{"k", &arguments.tensors[kK]};
  const NamedTensor q_out{"q_out", &arguments.tensors[kQOut]};
  const NamedTensor k_out{"k_out", &arguments.tensors[kKOut]};
  if (!family.in_place) expect_apart(q_out, {q});
  if (family.kv_heads == 0) return;
  if (family.in_place) {
    expect_apart(k, {q});
  } else {
    expect_apart(q_out, {k});
    expect_apart(k_out, {q, k, q_out});
  }
}

}  // namespace

int widest_vector(const Shape& family) {
  return std::gcd(kVectorBytes / dtype_bytes(family.dtype),
                  std::gcd(family.head_dim, family.rotary_dim));
}

void check_tokens(std::int64_t tokens) {
  if (tokens > kMaxSize) {
    throw Error(ErrorKind::usage, "q has {} tokens; the limit is {}", tokens, kMaxSize);
  }
}

kernel::RotaryParameters bind(const Shape& family, const Arguments& arguments) {
  const auto& tensors = arguments.tensors;
  const std::int64_t batch = tensors[kQ].shape[0];
  const std::int64_t seq_len = tensors[kQ].shape[1];
  const auto turned = [&](const char* name, Slot slot, int heads, bool is_written) {
    const TensorView& tensor = tensors.at(slot);
    expect_tensor(name, tensor, family.dtype, {batch, seq_len, heads, family.head_dim},
                  alignment(family, family.dtype));
    if (is_written) expect_writable(name, tensor);
    return rows_of(tensor);
  };
  const auto table = [&](const char* name, Slot slot) {
    expect_tensor(name, tensors.at(slot), family.table_dtype,
                  {tensors[kCos].shape[0], 1, family.table_columns()},
                  alignment(family, family.table_dtype));
    return rows_of(tensors.at(slot));
  };

  kernel::RotaryParameters p{};
  p.q = turned("q", kQ, family.heads, family.in_place);
  p.q_out = family.in_place ? p.q : turned("q_out", kQOut, family.heads, true);
  if (family.kv_heads > 0) {
    p.k = turned("k", kK, family.kv_heads, family.in_place);
    p.k_out = family.in_place ? p.k : turned("k_out", kKOut, family.kv_heads, true);
  }
  expect_outputs_apart(family, arguments);
  p.cos = table("cos", kCos);
  p.sin = table("sin", kSin);
  p.positions = static_cast<int>(tensors[kCos].shape[0]);
  if (family.position_ids) {
    const TensorView& ids = tensors[kPositionIds];
    expect_tensor("position_ids", ids, DType::int64, {batch, seq_len});
    p.position_ids = static_cast<const kernel::i64*>(ids.data);
    p.position_ids_stride = ids.strides[0];
  } else if (p.positions < seq_len) {
    throw Error(ErrorKind::usage, "cos must have a row for each of {} tokens, but has {}", seq_len,
                p.positions);
  }
  check_tokens(batch * seq_len);
  p.tokens = static_cast<int>(batch * seq_len);
  p.seq_len = kernel::Divisor::of(std::max(1, static_cast<int>(seq_len)));
  return p;
}

}  // namespace tilewright::rotary
