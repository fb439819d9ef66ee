// From the products Q·K of one KV block to what the softmax takes: variants first, then masks.
#pragma once

#include "attention/block_keys.cuh"
#include "attention/sparse/block_mask.cuh"
#include "attention/sparse/key_mask.cuh"
#include "attention/sparse/mask_stream.cuh"

namespace tilewright::kernel {

// A warp's 16 rows.
using Scores = Accumulator<kTileN>;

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

// Prepares the scores of a warp's 16 rows, for each of a tile's blocks in turn. `Stream` brings the
// dense mask, as MaskStream does.
template <class Stream>
class Scorer {
 public:
  Scorer() = default;
  DEVICE explicit Scorer(Stream mask) : mask_(mask) {}

  DEVICE void open(const AttentionParameters& p, const WorkTile& tile, int first_row) {
    if constexpr (kLooksAhead) next_ = tile.kv_blocks.at(tile.kv_blocks.begin());
    if constexpr (kMask) {
      mask_.open(p, tile, first_row);
      if (next_.is(KvBlock::kMixed)) mask_.fetch(p.mask, tile, first_row, next_.first_key());
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowIndex at = tile.index_of(first_row + row_of_half(half));
      rows_[half] = ActiveVariants::prepare(at, p.variants);
      if constexpr (kDropout) dropout_bits_[half] = p.dropout.row_bits(at);
    }
    prepare_next_keys(p, tile);
  }

  DEVICE void prepare(Scores& scores, const AttentionParameters& p, const WorkTile& tile,
                      int first_row, int position) {
    const KvBlock block = kLooksAhead ? next_ : tile.kv_blocks.at(position);
    if constexpr (kLooksAhead) next_ = tile.kv_blocks.at(position + 1);
    const bool has_next = position + 1 < tile.kv_blocks.end();
    if constexpr (ActiveVariants::kChangesScores) {
      keys_.for_each(block, [&](int i, auto key) {
        scores[i] = ActiveVariants::score({scores[i], p.scale}, rows_[half_of(i)], key, p.variants);
      });
    }
    if constexpr (kMask) {
      if (block.is(KvBlock::kMixed)) apply_mask(scores, p);
      if (next_.is(KvBlock::kMixed) && has_next) {
        mask_.fetch(p.mask, tile, first_row, next_.first_key());
      }
    }
    if (kMayBeUneven && block.is(KvBlock::kUneven)) {
      const BlockFlags flags(p, tile, first_row, block);
      keys_.for_each(block, [&](int i, auto key) {
        const bool is_shown = !flags.has(kAsksVariants, i) | is_visible(p, i, key);
        hide_unless(flags.has(kKept, i) & is_shown, scores[i]);
      });
    } else if (ActiveVariants::kHidesKeys && (!kBlockMask || block.is(KvBlock::kPartial))) {
      keys_.for_each(block,
                     [&](int i, auto key) { hide_unless(is_visible(p, i, key), scores[i]); });
    }
    hide_keys(scores, p, tile, first_row, block);
    if (has_next) prepare_next_keys(p, tile);
  }

  // Dropout, after the weights have been summed. Its factor comes with the row's own.
  DEVICE void drop(Operand<kTileN>& weights, const AttentionParameters& p, const WorkTile& tile,
                   int position) const {
    if constexpr (kDropout) {
      const int origin = tile.kv_blocks.first_key(position) + lane_column();
#pragma unroll
      for (int i = 0; i < kTileN / 2; ++i) {
        const bool is_kept = p.dropout.keeps(dropout_bits_[half_of(i)], origin + column_of(i));
        if (!is_kept) weights[i / 8][i / 2 % 4] &= i % 2 == 0 ? 0xffff0000 : 0xffff;
      }
    }
  }

 private:
  static constexpr bool kHasColumns = !__is_empty(BlockKeys::Column);
  static constexpr bool kLooksAhead = kListed || kHasColumns;

  DEVICE void prepare_next_keys(const AttentionParameters& p, const WorkTile& tile) {
    const bool is_asked =
        ActiveVariants::kChangesScores || !kBlockMask || next_.is(KvBlock::kPartial);
    if (kHasColumns && is_asked) keys_.prepare(p, tile.batch, next_);
  }

  static DEVICE void hide_unless(bool is_shown, float& score) {
    score = is_shown ? score : minus_infinity();
    fence_operand(score);  // else all the conditions come first, and outnumber the predicates
  }

  template <class Column>
  DEVICE bool is_visible(const AttentionParameters& p, int element, Key<Column> key) const {
    return ActiveVariants::is_visible(rows_[half_of(element)], key, p.variants);
  }

  DEVICE void apply_mask(Scores& scores, const AttentionParameters& p) {
    mask_.read(p.mask, [&](int i, u32 bits) {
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
  u32 dropout_bits_[2];
  KvBlock next_;
  BlockKeys keys_;
  Stream mask_;
};

}  // namespace tilewright::kernel
