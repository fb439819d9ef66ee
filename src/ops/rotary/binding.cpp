#include "ops/rotary/binding.h"

#include <algorithm>
#include <cmath>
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

kernel::Rows bind_table(const Shape& family, const char* name, const TensorView& table,
                        std::int64_t batch, std::int64_t positions) {
  const int bytes = alignment(family, family.table_dtype);
  if (table.rank != 4) {
    expect_tensor(name, table, family.table_dtype, {positions, 1, family.table_columns()}, bytes);
    return rows_of(table);
  }
  const bool is_shared = table.shape[0] == 1;
  expect_tensor(name, table, family.table_dtype,
                {is_shared ? 1 : batch, positions, 1, family.table_columns()}, bytes);
  kernel::Rows rows = rows_of(table);
  if (is_shared) rows.batch_stride = 0;
  return rows;
}

void bind_tables(const Shape& family, const Arguments& arguments, const TensorView& first,
                 kernel::RotaryParameters& p) {
  const auto& tensors = arguments.tensors;
  const std::int64_t batch = first.shape[0];
  const std::int64_t seq_len = first.shape[1];
  const std::int64_t positions = tensors[kCos].shape[tensors[kCos].rank == 4 ? 1 : 0];
  p.cos = bind_table(family, "cos", tensors[kCos], batch, positions);
  if (!family.complex_tables) p.sin = bind_table(family, "sin", tensors[kSin], batch, positions);
  p.positions = static_cast<int>(positions);
  if (family.position_ids) {
    const TensorView& ids = tensors[kPositionIds];
    expect_tensor("position_ids", ids, DType::int64, {batch, seq_len});
    p.position_ids = static_cast<const kernel::i64*>(ids.data);
    p.position_ids_stride = ids.strides[0];
  } else if (positions < seq_len) {
    throw Error(ErrorKind::usage, "cos must have a row for each of {} tokens, but has {}", seq_len,
                positions);
  }
}

void bind_norm(const Shape& family, const Arguments& arguments, kernel::RotaryParameters& p) {
  const auto optional = [&](const char* name, Slot slot, int heads) {
    const TensorView& tensor = arguments.tensors.at(slot);
    if (tensor.rank == 0) return kernel::Elements{};
    const DType dtype = tensor.dtype == DType::fp32 ? DType::fp32 : family.dtype;
    expect_tensor(name, tensor, dtype, {family.norm_width(heads)}, alignment(family, dtype));
    return elements_of(tensor);
  };
  p.affine[0] = {optional("q_norm", kQNorm, family.heads),
                 optional("q_bias", kQBias, family.heads)};
  p.affine[1] = {optional("k_norm", kKNorm, family.kv_heads),
                 optional("k_bias", kKBias, family.kv_heads)};
  check_norm_scalars(arguments);
  p.eps = static_cast<float>(arguments.scalars[kEps]);
  p.weight_offset = static_cast<float>(arguments.scalars[kWeightOffset]);
}

kernel::AppendParameters bind_append(const Shape& family, const Arguments& arguments) {
  const auto& tensors = arguments.tensors;
  const std::int64_t batch = tensors[kQ].shape[0], seq_len = tensors[kQ].shape[1];
  const std::int64_t pages = tensors[kKCache].shape[0], page_size = tensors[kKCache].shape[1];
  const auto cache = [&](const char* name, Slot slot, const char* scale_name, Slot scale,
                         int channels) {
    const DType dtype = family.cache_dtype();
    expect_tensor(name, tensors.at(slot), dtype, {pages, page_size, family.kv_heads, channels},
                  alignment(family, dtype));
    expect_writable(name, tensors.at(slot));
    expect_apart({name, &tensors.at(slot)},
                 {{"q", &tensors[kQ]}, {"k", &tensors[kK]}, {"v", &tensors[kV]}});
    return kernel::Cache{rows_of(tensors.at(slot)),
                         family.fp8_cache
                             ? head_scales(scale_name, tensors.at(scale), family.kv_heads)
                             : kernel::HeadScales{}};
  };

  kernel::AppendParameters p{};
  p.keys = cache("k_cache", kKCache, "k_scale", kKScale, family.head_dim);
  if (family.head_dim_v > 0) {
    expect_tensor("v", tensors[kV], family.dtype,
                  {batch, seq_len, family.kv_heads, family.head_dim_v},
                  alignment(family, family.dtype));
    p.v = rows_of(tensors[kV]);
    p.values = cache("v_cache", kVCache, "v_scale", kVScale, family.head_dim_v);
    expect_apart({"v_cache", &tensors[kVCache]}, {{"k_cache", &tensors[kKCache]}});
  }
  const TensorView& slots = tensors[kSlots];
  expect_tensor("slots", slots, slots.dtype == DType::int32 ? DType::int32 : DType::int64,
                {batch, seq_len});
  p.slots = elements_of(slots);
  p.slots_stride = slots.strides[0];
  p.slot_count = pages * page_size;
  if (p.slot_count > kMaxSize) {
    throw Error(ErrorKind::usage, "k_cache has {} slots; the limit is {}", p.slot_count, kMaxSize);
  }
  p.page_size = kernel::Divisor::of(std::max(1, static_cast<int>(page_size)));
  return p;
}

}  // namespace

void check_norm_scalars(const Arguments& arguments) {
  const double eps = arguments.scalars[kEps];
  if (eps < 0 || !std::isfinite(static_cast<float>(eps))) {
    throw Error(ErrorKind::usage, "norm_eps must be finite and not negative, not {}", eps);
  }
  if (const double offset = arguments.scalars[kWeightOffset]; offset != 0 && offset != 1) {
    throw Error(ErrorKind::usage, "weight_offset must be 0 or 1, not {}", offset);
  }
}

int widest_vector(const Shape& family) {
  return std::gcd(kVectorBytes / dtype_bytes(family.dtype),
                  std::gcd(std::gcd(family.head_dim, family.head_dim_v), family.rotary_dim));
}

void check_tokens(std::int64_t tokens) {
  if (tokens > kMaxSize) {
    throw Error(ErrorKind::usage, "q has {} tokens; the limit is {}", tokens, kMaxSize);
  }
}

kernel::Rows bind_heads(const Shape& family, const char* name, const TensorView& tensor,
                        const TensorView& first, int heads) {
  expect_tensor(name, tensor, family.dtype,
                {first.shape[0], first.shape[1], heads, family.head_dim},
                alignment(family, family.dtype));
  return rows_of(tensor);
}

void bind_shared(const Shape& family, const Arguments& arguments, const TensorView& first,
                 kernel::RotaryParameters& p) {
  if (family.rotary_dim > 0) bind_tables(family, arguments, first, p);
  if (family.norm != Norm::none) bind_norm(family, arguments, p);
  check_tokens(first.shape[0] * first.shape[1]);
  p.tokens = static_cast<int>(first.shape[0] * first.shape[1]);
  p.seq_len = kernel::Divisor::of(std::max(1, static_cast<int>(first.shape[1])));
}

kernel::RotaryParameters bind(const Shape& family, const Arguments& arguments) {
  const auto& tensors = arguments.tensors;
  const auto turned = [&](const char* name, Slot slot, int heads, bool is_written) {
    const kernel::Rows rows = bind_heads(family, name, tensors.at(slot), tensors[kQ], heads);
    if (is_written) expect_writable(name, tensors.at(slot));
    return rows;
  };

  kernel::RotaryParameters p{};
  p.q = turned("q", kQ, family.heads, family.in_place);
  p.q_out = family.in_place ? p.q : turned("q_out", kQOut, family.heads, true);
  if (family.kv_heads > 0) {
    p.k = turned("k", kK, family.kv_heads, family.in_place);
    if (!family.append)
      p.k_out = family.in_place ? p.k : turned("k_out", kKOut, family.kv_heads, true);
  }
  if (family.append) p.append = bind_append(family, arguments);
  expect_outputs_apart(family, arguments);
  bind_shared(family, arguments, tensors[kQ], p);
  return p;
}

}  // namespace tilewright::rotary
