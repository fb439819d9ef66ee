#pragma once

#include <cstdint>

#include "ops/op.h"

namespace tilewright::rotary {

// Slots of Arguments::tensors. The last stride is 1.
enum Slot : std::uint8_t {
  kQ,            // [batch, seq_len, heads, head_dim]
  kK,            // [batch, seq_len, kv_heads, head_dim]; absent when kv_heads is 0
  kCos,          // [positions, 1, rotary_dim]; wide_tables: [positions, 1, 2 * rotary_dim]
  kSin,          // as cos
  kQOut,         // as q; absent when in place
  kKOut,         // as k; absent when in place
  kPositionIds,  // position_ids: int64 [batch, seq_len], rows of the tables
};

// A problem's keys, typed and with their defaults.
struct Shape {
  explicit Shape(const Problem& problem);

  [[nodiscard]] int table_columns() const { return wide_tables ? 2 * rotary_dim : rotary_dim; }

  int batch, seq_len, heads, kv_heads, head_dim;
  int rotary_dim;  // pairs that turn; the other head_dim - 2 * rotary_dim channels are copied
  DType dtype;
  // Tables in the tensors' dtype round every product and sum to it, as eager PyTorch does. With
  // the key `fp32_tables`, products and sums are rounded to fp32, and the result once more.
  DType table_dtype;
  bool interleaved;  // channel 2i pairs with 2i + 1, and not i with i + rotary_dim
  bool in_place, position_ids;
  bool wide_tables;  // a column for each channel that turns, and not for each pair
};

const Op& op();

}  // namespace tilewright::rotary
