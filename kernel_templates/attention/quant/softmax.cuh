// A warp's 16 rows in an 8-bit kernel: their queries, which it quantises itself, their softmax, and
// their way back to the inputs' scale.
#pragma once

#include "attention/epilogue.cuh"
#include "attention/lazy_softmax.cuh"
#include "attention/quant/layout.cuh"

namespace tilewright::kernel {

static_assert(!ActiveVariants::kChangesScores && !ActiveVariants::kHidesKeys &&
                  !ActiveVariants::kChangesRows,
              "the fast path calls no hook, and scores count in units of their own");

using IntegerScores = int[kTileN / 2];

// In FP8, or else in the inputs' type.
using QuantizedWeights = u32[kTileN / (kFp8 ? 32 : 16)][4];

// FP8 weights of some steps of 32 keys, in ValueBlock's order. They are summed before rounding, so
// a long tail of those that round to 0 keeps its share.
template <int kBegin = 0, int kEnd = kTileN / 32, class Number>
DEVICE void exponentiate(const Number (&scores)[kTileN / 2], const Exponents& exponents,
                         ByteOperand<kTileN>& weights, WeightSums& sums) {
#pragma unroll
  for (int word = 4 * kBegin; word < 4 * kEnd; ++word) {
    const int half = word % 2, first = word / 2 * 8 + half * 2;
    float four[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      four[i] = exp2_fast(exponents.of(scores[first + i / 2 * 4 + i % 2], half));
      sums.halves[half] += four[i];
    }
    weights[word / 4][word % 4] = to_fp8(four[0], four[1], four[2], four[3]);
  }
}

DEVICE i64 first_kv_block_of(const QuantizedParameters& parameters, const WorkTile& tile) {
  return i64(tile.batch * parameters.kv_heads.value + tile.kv_head) * parameters.blocks.value;
}

class QuantizedSoftmax {
 public:
  ByteOperand<kHeadDim> queries;

  // Each query has its own scale.
  DEVICE void open(const AttentionParameters& p, const WorkTile& tile, int first_row) {
    RowQuarter::Chunks loaded[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + row_of_half(half);
      loaded[half] = RowQuarter::load(tile.address(p.q, row), row < tile.rows_end);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      RowQuarter query(loaded[half]);
      query.hadamard();
      const float scale = scale_for(query.largest<4>(), 127), inverse = __fdividef(1, scale);
      query_scale_[half] = scale * RowQuarter::kSize * p.scale_log2;
#pragma unroll
      for (int chunk = 0; chunk < kHeadDim / 16; ++chunk) {
        queries[chunk / 2][chunk % 2 * 2 + half] = query.to_int8(chunk, inverse);
      }
    }
    lazy_ = {};
  }

  // A block takes begin() and then end(). 16-bit weights have room above the reference, so they are
  // found first and checked afterwards, as in sm90/forward_relaxed.cuh. FP8 ones rise too often for
  // that.
  template <bool kIsFirstBlock = false>
  DEVICE void begin(const IntegerScores& products, float key_scale, QuantizedWeights& weights,
                    Softmax& rows, const WorkTile& tile, int position) {
    // Never 0, as a hidden score is minus infinity.
    unit_[0] = max_or_nan(query_scale_[0] * key_scale, 0x1p-100F);
    unit_[1] = max_or_nan(query_scale_[1] * key_scale, 0x1p-100F);
    sums_ = {};
    rose_ = false;
    const KvBlock block = tile.kv_blocks.at(position);
    is_on_fast_path_ = !tile.kv_blocks.needs_mask(block) && !block.is(KvBlock::kHasHoles);
    if (!is_on_fast_path_) return;
    if constexpr (kFp8 || kIsFirstBlock)
      is_on_fast_path_ = fit_references<kIsFirstBlock>(products, rows);
    if (!kIsFirstBlock) exponentiate<0, kEarlySteps>(products, exponents(), weights, sums_);
  }

  template <bool kIsFirstBlock = false>
  DEVICE void end(IntegerScores& products, QuantizedWeights& weights, Softmax& rows,
                  const AttentionParameters& p, const WorkTile& tile, int first_row, int position) {
    if (is_on_fast_path_) [[likely]] {
      exponentiate<kIsFirstBlock ? 0 : kEarlySteps>(products, exponents(), weights, sums_);
      if (!kFp8 && !kIsFirstBlock) is_on_fast_path_ = sums_.are_all_within(kLargestSum16);
    }
    if (!is_on_fast_path_) [[unlikely]] {
      fence_operand(products);  // else their floats would be kept too
      Scores scores;
#pragma unroll
      for (int i = 0; i < kTileN / 2; ++i) scores[i] = products[i];
      hide_keys(scores, p, tile, first_row, tile.kv_blocks.at(position));
      sums_ = {};
      exponentiate(scores, lazy_.raise(scores, rows, unit_, 1), weights, sums_);
      rose_ = true;
    }
    sums_.add_to(rows);
  }

  DEVICE void rescale(Output& output) const {
    if (rose_) [[unlikely]] {
      lazy_.rescale(output);
    }
  }

  static DEVICE bool store(RowState& state, const QuantizedParameters& parameters,
                           const WorkTile& tile, int first_row, u32 staging) {
    if (kFp8 && !tile.kv_blocks.empty()) restore_values(state, parameters, tile);
    return store_rows(state, parameters.attention, tile, first_row, staging);
  }

 private:
  // An FP8 weight reaches 448, a little over 2 to the 8.8.
  static constexpr int kReferenceExponent = kFp8 ? 6 : 0;
  static constexpr float kLargestExponent = 8.8F;

  DEVICE Exponents exponents() const { return lazy_.exponents(unit_, 1); }

  // Raises the references for a first block, or if an FP8 weight would not fit. Integers compare in
  // half the instructions. False, with the references unchanged, if one would not be usable.
  template <bool kIsFirstBlock>
  DEVICE bool fit_references(const IntegerScores& products, Softmax& rows) {
    float found[2];
    bool fits = !kIsFirstBlock;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int most = ::max(products[2 * half], products[2 * half + 1]);
#pragma unroll
      for (int i = 2 * half + 4; i < kTileN / 2; i += 4) {
        most = ::max(::max(most, products[i]), products[i + 1]);
      }
      fits &= exponents().of(most, half) <= kLargestExponent;
      found[half] = fmaxf(__fmul_rn(most, unit_[half]), rows.row_max[half]);
    }
    rose_ = !__all_sync(kWholeWarp, fits);
    if (!rose_) return true;
    const bool are_usable = lazy_.is_usable(found[0], 1) && lazy_.is_usable(found[1], 1);
    if (!__all_sync(kWholeWarp, are_usable)) return false;
    lazy_.raise_to(found, rows, 1);
    return true;
  }

  // Leaves the finished output, with a sum of 1, or of 0 in a row that saw no key.
  static DEVICE void restore_values(RowState& state, const QuantizedParameters& parameters,
                                    const WorkTile& tile) {
    const i64 head = tile.batch * parameters.kv_heads.value + tile.kv_head;
    const ValueScale* scales = parameters.scales + head * kHeadDim + lane_column();
    const float factor[2] = {normalizer(state.softmax.row_sum(0)),
                             normalizer(state.softmax.row_sum(1))};
#pragma unroll
    for (int first = 0; first < kHeadDim / 2; first += 4) {
      const float4 two = *reinterpret_cast<const float4*>(scales + column_of(first));
#pragma unroll
      for (int i = first; i < first + 4; ++i) {
        const ValueScale channel = i % 2 == 0 ? ValueScale{two.x, two.y} : ValueScale{two.z, two.w};
        state.output[i] = fmaf(state.output[i] * factor[half_of(i)], channel.scale, channel.mean);
      }
    }
    for (int half = 0; half < 2; ++half) state.softmax.sum[half] = factor[half] == 0 ? 0 : 0.25F;
  }

  float query_scale_[2];  // from an integer score to a power of 2, but for the keys' scale
  float unit_[2];         // and with it
  LazySoftmax<kReferenceExponent> lazy_;
  WeightSums sums_;
  bool is_on_fast_path_;  // the block needs no mask, and nothing has yet failed to fit
  bool rose_;
};

}  // namespace tilewright::kernel
