// From the products Q·K of one KV block to what the softmax takes: variants first, then masks.
#pragma once

#include "attention/sparse/block_mask.cuh"
#include "attention/sparse/key_mask.cuh"
#include "attention/sparse/mask_stream.cuh"

namespace tilewright::kernel {

// A warp's 16 rows.
using Scores = Accumulator<kTileN>;

constexpr float kLog2E = 1.44269504F;

// What turns a prepared score into a power of 2. Unless a variant needs scaled scores, the scale is
// left to the softmax, whose multiplication it shares.
DEVICE float softmax_scale(const AttentionParameters& p) {
  return ActiveVariants::kChangesScores ? kLog2E : p.scale_log2;
}

// By the rows' spans and the padding mask. `first_row` is the warp's.
DEVICE void hide_keys(Scores& scores, const AttentionParameters& p, const WorkTile& tile,
                      int first_row, KvBlock block) {
  if (tile.kv_blocks.needs_mask(block)) [[unlikely]] {
    const int origin = block.first_key() + lane_column();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Span seen = tile.mask.seen_by(WorkTile::token_of(first_row + row_of_half(half)));
      const int begin = seen.begin - origin, end = seen.end - origin;
#pragma unroll
      for (int i = 0; i < kTileN / 2; ++i) {
        const bool is_hidden = column_of(i) >= end || (kSpansBeginLate && column_of(i) < begin);
        if (half_of(i) == half && is_hidden) scores[i] = minus_infinity();
      }
    }
  }
  if (kKeyMask && block.is(KvBlock::kHasHoles)) {
    const KeyBits attended(p.key_mask, tile.batch, block.index);
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) {
      const u32 bits = attended.sixteen(column_of(i) / 16) >> lane_column();
      if ((bits >> column_of(i) % 16 & 1) == 0) scores[i] = minus_infinity();
    }
  }
}

// The keys of a thread's scores in one block.
class BlockKeys {
 public:
  DEVICE explicit BlockKeys(KvBlock block) : first_(block.first_key()), lane_(lane_column()) {
    // Else what a variant does with the columns is hoisted out of the main loop, and spills.
    asm volatile("" : "+r"(lane_));
    __builtin_assume(first_ >= 0 && first_ < 1 << 30);
  }

  // In this form the compiler sees which bits all of the keys share.
  DEVICE int of(int element) const {
    constexpr int kAlignment = kTileN & -kTileN;
    const int column = column_of(element);
    return (first_ + column / kAlignment * kAlignment) | (lane_ & 6) | column % kAlignment;
  }

 private:
  int first_, lane_;
};

// Prepares the scores of a warp's 16 rows, for each of a tile's blocks in turn. Between two blocks
// the warp commits `kOtherCopies` groups of cp.async, or more.
template <int kOtherCopies>
class Scorer {
 public:
  // `slab` is shared memory of these rows' own, for the dense mask.
  DEVICE void open(const AttentionParameters& p, const WorkTile& tile, int first_row, u32 slab) {
    if constexpr (kListed) next_ = tile.kv_blocks.at(tile.kv_blocks.begin());
    if constexpr (kMask) {
      mask_.open(p, tile, first_row);
      if (next_.is(KvBlock::kMixed)) mask_.fetch(p.mask, slab, next_.first_key());
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows_[half] =
          ActiveVariants::prepare(tile.index_of(first_row + row_of_half(half)), p.variants);
    }
  }

  DEVICE void prepare(Scores& scores, const AttentionParameters& p, const WorkTile& tile,
                      int first_row, u32 slab, int position) {
    const KvBlock block = kListed ? next_ : tile.kv_blocks.at(position);
    if constexpr (kListed) next_ = tile.kv_blocks.at(position + 1);
    if constexpr (ActiveVariants::kChangesScores) change(scores, p, BlockKeys(block));
    if constexpr (kMask) {
      if (block.is(KvBlock::kMixed)) apply_mask(scores, p, slab);
      if (next_.is(KvBlock::kMixed) && position + 1 < tile.kv_blocks.end()) {
        mask_.fetch(p.mask, slab, next_.first_key());
      }
    }
    if (kMayBeUneven && block.is(KvBlock::kUneven)) {
      const BlockFlags flags(p, tile, first_row, block);
      const BlockKeys keys(block);
      hide_unless(scores, [&](int i) {
        return flags.has(kKept, i) & (!flags.has(kAsksVariants, i) | is_visible(p, keys, i));
      });
    } else if (ActiveVariants::kHidesKeys && (!kBlockMask || block.is(KvBlock::kPartial))) {
      const BlockKeys keys(block);
      hide_unless(scores, [&](int i) { return is_visible(p, keys, i); });
    }
    hide_keys(scores, p, tile, first_row, block);
  }

 private:
  template <class IsShown>
  static DEVICE void hide_unless(Scores& scores, IsShown is_shown) {
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) {
      scores[i] = is_shown(i) ? scores[i] : minus_infinity();
      fence_operand(scores[i]);  // else all the conditions come first, and outnumber the predicates
    }
  }

  DEVICE bool is_visible(const AttentionParameters& p, BlockKeys keys, int element) const {
    return ActiveVariants::is_visible(rows_[half_of(element)], keys.of(element), p.variants);
  }

  DEVICE void change(Scores& scores, const AttentionParameters& p, BlockKeys keys) const {
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) {
      scores[i] =
          ActiveVariants::score({scores[i], p.scale}, rows_[half_of(i)], keys.of(i), p.variants);
    }
  }

  DEVICE void apply_mask(Scores& scores, const AttentionParameters& p, u32 slab) const {
    mask_.read<kOtherCopies>(p.mask, slab, [&](int i, u32 bits) {
      if constexpr (!kAdditiveMask) {
        if (bits == 0) scores[i] = minus_infinity();
      } else if constexpr (ActiveVariants::kChangesScores) {
        scores[i] += bias_of(bits);
      } else {
        // The sum is rounded as PyTorch's is, and unscaled again so that plain blocks need no
        // scaling. Rounding towards zero keeps the least bias finite.
        scores[i] = __fmul_rz(fmaf(scores[i], p.scale, bias_of(bits)), p.inverse_scale);
      }
    });
  }

  ActiveVariants::Row rows_[2];
  KvBlock next_;
  MaskStream mask_;
};

}  // namespace tilewright::kernel
