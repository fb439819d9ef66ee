#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "ops/op.h"

namespace tilewright::attention {

// Slots of Arguments::tensors. The last stride is 1; q, k, v and out are aligned to 16 bytes.
enum Slot : std::uint8_t {
  kQ,           // [batch, seq_len, heads, head_dim]; packed: [total_tokens, heads, head_dim]
  kK,           // [batch, kv_len, kv_heads, head_dim]; packed: [total_kv_tokens, kv_heads,
                // head_dim]; paged, packed or not: [pages, page_size, kv_heads, head_dim]
  kV,           // as k, with head_dim_v; absent with shared_kv
  kOut,         // as q, with head_dim_v
  kLse,         // fp32 [batch, heads, seq_len]; packed: [heads, total_tokens]. Natural log;
                // minus infinity for a row that sees no key, whose output is 0
  kCuSeqlensQ,  // packed: int32 [batch + 1]
  kCuSeqlensK,  // packed and not paged: int32 [batch + 1]
  kKvLens,      // kv_lens or paged: int32 [batch], how many of a sequence's key slots are in use
  kKeyMask,     // key_mask: boolean [batch, kv_len], true attends
  kBlockTable,  // paged: int32 [batch, ceil(kv_len / page_size)]
  kSinks,       // sinks: [heads], in fp32 or the inputs' dtype
  // These take any strides, and broadcast to their shape from the right.
  kMask,            // mask: [batch, heads, seq_len, kv_len]
  kBlockMask,       // block_mask: boolean [batch, heads, seq_len / block_m, kv_len / block_n];
                    // density: an output, which is not broadcast
  kPartialCounts,   // block_lists: int32 [batch, heads, seq_len / block_m]
  kPartialIndexes,  // block_lists: int32 [batch, heads, seq_len / block_m, any]
  kFullCounts,      // the same again, or both absent
  kFullIndexes,
  kUserTensors,                      // variant: the first of those that it declares
  kDropoutSeed = kUserTensors + 16,  // dropout: int64 [1]
  // The backward pass's. Each is shaped as the tensor that it is the gradient of.
  kDOut,
  kDLse,  // lse
  kDQ,
  kDK,
  kDV,
  kDMask,   // mask_grad: fp32, contiguous
  kDSinks,  // sinks: fp32
  kKScale,  // fp8_cache: fp32 [1] or [kv_heads]
  kVScale,
};

// What a dense mask holds. An additive one has the inputs' dtype.
enum class MaskKind : std::uint8_t { none, boolean, additive, fp32 };
constexpr std::array<std::string_view, 4> names_of(MaskKind) {
  return {"none", "bool", "additive", "fp32"};
}

// Slots of Arguments::scalars.
enum Scalar : std::uint8_t {
  kScale,            // 0 means 1 / sqrt(head_dim)
  kSoftcap,          // softcap: scores become cap * tanh(score / cap), before masking
  kMaxSeqLen,        // packed: no sequence has more queries
  kMaxKvLen,         // packed and not paged: no sequence has more keys
  kWindow,           // window: this call's own, or 0
  kDropoutP,         // dropout: the chance of a drop
  kDensity,          // density: the share of each row's blocks that the estimate chooses
  kDenseTokens,      // density: the first so many tokens see and are seen by all
  kUserScalars = 8,  // variant: the first of those that it declares
};

inline constexpr int kMaxHeads = 4096;
inline constexpr int kMaxHeadDim = 576, kMaxHeadDimV = 512;
// Up to this many queries a sequence, a call is bound by reading its keys.
inline constexpr int kMostDecodedQueries = 16;
// Positions add two lengths and a window, in an int.
inline constexpr int kMaxWindow = 1 << 29;

inline constexpr int kUsualBlockSide = 128;

struct UserVariant;

// A problem's keys, typed and with their defaults. For packed batches, and where each sequence has
// its own key length, seq_len and kv_len are the maxima.
//
// Query i of a sequence sits at key position p = i + its kv_len - its seq_len, or at p = i if
// `top_left`. `causal` hides keys j > p; `window` hides keys with |j - p| >= window.
struct Shape {
  explicit Shape(const Problem& problem);

  [[nodiscard]] int group_size() const { return heads / kv_heads; }
  [[nodiscard]] std::int64_t tokens() const {
    return packed ? total_tokens : std::int64_t{batch} * seq_len;
  }
  [[nodiscard]] bool is_decoding() const { return seq_len <= kMostDecodedQueries; }
  [[nodiscard]] bool has_blocks() const { return block_mask || block_lists; }
  // Whether a launch lists each tile's KV blocks first.
  [[nodiscard]] bool is_listed() const { return mask != MaskKind::none || has_blocks(); }
  [[nodiscard]] DType mask_dtype() const;
  // Whether only the device knows how many keys each sequence has.
  [[nodiscard]] bool has_lengths() const { return kv_lens || packed || key_mask; }
  [[nodiscard]] DType kv_dtype() const { return fp8_cache ? DType::fp8 : dtype; }
  // Whether the host knows that every tile sees the same keys.
  [[nodiscard]] bool has_equal_tiles() const;

  // Options are named by their keys. Code that serves only some asks uses_only(), so that it leaves
  // a new one alone.
  [[nodiscard]] bool uses(std::string_view option) const;
  [[nodiscard]] bool uses_only(std::initializer_list<std::string_view> allowed) const;

  std::uint32_t options;  // a bit for each of all_options() that is on
  int batch, seq_len, kv_len, heads, kv_heads, head_dim, head_dim_v;
  DType dtype;
  bool causal, top_left;
  int window;          // 0: none
  bool lse, key_mask;  // `density` implies lse and block_mask
  bool kv_lens;        // also true when paged
  int page_size;       // 0: not paged
  bool packed;         // the key `packed`, which needs the key `total_tokens`
  int total_tokens;
  int total_kv_tokens;  // by default total_tokens; unused when paged
  MaskKind mask;
  bool block_mask, block_lists;
  int block_m, block_n;
  bool density;  // the call chooses its own blocks, and approximates the others
  bool dropout, fp8_cache;
  bool shared_kv;              // v is the first channels of k
  bool deterministic;          // no bit depends on timing, or on a sequence's batch mates
  const UserVariant* variant;  // null without one, or if its source is not on this machine
};

// Refuses more rows of queries than the kernels can number.
void check_rows(const Shape& shape);

const Op& op();

}  // namespace tilewright::attention
