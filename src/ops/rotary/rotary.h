#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "ops/op.h"

namespace tilewright::rotary {

// Slots of Arguments::tensors. The last stride is 1.
enum Slot : std::uint8_t {
  kQ,            // [batch, seq_len, heads, head_dim]
  kK,            // [batch, seq_len, kv_heads, head_dim]; absent when kv_heads is 0
  kCos,          // [positions, 1, rotary_dim]; wide_tables: twice as wide;
                 // either may have a first axis for the batch; absent when rotary_dim is 0
  kSin,          // as cos; absent with complex_tables, where cos is twice as wide and holds both
  kQOut,         // as q; absent when in place
  kKOut,         // as k; absent when in place
  kPositionIds,  // position_ids: int64 [batch, seq_len], rows of the tables
  kQNorm,  // norm: [head_dim], or [heads * head_dim] across heads; of q's dtype or fp32; optional
  kKNorm,  // the same for k
  kQBias,  // norm=layer: as the weights
  kKBias,

  // The backward pass reads the tables and the positions, and with a norm q, k and their weights.
  kDQOut,
  kDKOut,
  kDQ,  // from here on, outputs
  kDK,
  kDQNorm,  // these four are fp32, and optional
  kDKNorm,
  kDQBias,
  kDKBias,

  // append: k goes to its cache and not to kKOut, and v to its own.
  kV,       // [batch, seq_len, kv_heads, head_dim_v]; absent, as its cache is, if head_dim_v is 0
  kKCache,  // [pages, page_size, kv_heads, head_dim]
  kVCache,
  kSlots,   // int32 or int64 [batch, seq_len]
  kKScale,  // fp8_cache: fp32 [1] or [kv_heads]
  kVScale,
};

// Slots of Arguments::scalars.
enum Scalar : std::uint8_t { kEps, kWeightOffset };

enum class Norm : std::uint8_t { none, rms, layer };
constexpr std::array<std::string_view, 3> names_of(Norm) { return {"none", "rms", "layer"}; }

// A problem's keys, typed and with their defaults.
struct Shape {
  explicit Shape(const Problem& problem);

  [[nodiscard]] int table_columns() const {
    return wide_tables || complex_tables ? 2 * rotary_dim : rotary_dim;
  }
  [[nodiscard]] DType cache_dtype() const { return fp8_cache ? DType::fp8 : dtype; }
  // The channels that are normalised together, in a tensor of so many heads.
  [[nodiscard]] int norm_width(int count) const {
    return across_heads ? count * head_dim : head_dim;
  }

  int batch, seq_len, heads, kv_heads, head_dim;
  int rotary_dim;  // pairs that turn; the other head_dim - 2 * rotary_dim channels are copied
  DType dtype;
  // Tables in the tensors' dtype round every product and sum to it, as eager PyTorch does. With
  // the key `fp32_tables`, products and sums are rounded to fp32, and the result once more.
  DType table_dtype;
  bool interleaved;  // channel 2i pairs with 2i + 1, and not i with i + rotary_dim
  bool in_place, position_ids;
  bool wide_tables;  // a column for each channel that turns, and not for each pair
  bool complex_tables;
  Norm norm;
  bool across_heads;
  bool rounds_twice;  // to the dtype before the weight too, as Llama's code does
  bool append, fp8_cache;
  int head_dim_v;  // of the values that are appended; 0 if there are none
};

const Op& op();
const Op& backward_op();

}  // namespace tilewright::rotary
