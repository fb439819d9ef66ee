// A warp's 16 rows in an 8-bit kernel: their queries, which it quantises itself, and their softmax.
#pragma once

#include "attention/lazy_softmax.cuh"
#include "attention/quant/layout.cuh"

namespace tilewright::kernel {

static_assert(!ActiveVariants::kChangesScores && !ActiveVariants::kHidesKeys &&
                  !ActiveVariants::kChangesRows,
              "the fast path calls no hook, and scores count in units of their own");
static_assert(!kMayBeUneven);

// A score at its row's reference weighs 2 to this power. An FP8 weight reaches 448.
constexpr int kReferenceExponent = kFp8 ? 6 : 0;

// The products are added to the bits of kOrigin, near which floats lie 1 apart. So they can be read
// as floats, and need no conversion.
using IntegerScores = int[kTileN / 2];
constexpr float kOrigin = 0x1.8p23F;
constexpr int kOriginBits = 0x4b400000;
static_assert(kHeadDim * 127 * 127 < 1 << 22);

// In FP8, or else in the inputs' type.
using QuantizedWeights = u32[kTileN / (kFp8 ? 32 : 16)][4];

// FP8 weights of some steps of 32 keys, in ValueBlock's order. They are summed before rounding, so
// a long tail of those that round to 0 keeps its share.
template <int kBegin = 0, int kEnd = kTileN / 32>
DEVICE void exponentiate(const Scores& scores, const Exponents& exponents,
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

DEVICE int key_head_of(const QuantizedParameters& parameters, const WorkTile& tile) {
  return tile.batch * parameters.kv_heads.value + tile.kv_head;
}

DEVICE i64 first_kv_block_of(const QuantizedParameters& parameters, const WorkTile& tile) {
  if constexpr (!kPacked) return i64(key_head_of(parameters, tile)) * parameters.blocks.value;
  return i64(tile.kv_head) * parameters.blocks.value +
         first_row_tile(tile.batch, tile.first_key, 1, kTileN);
}

class QuantizedSoftmax {
 public:
  ByteOperand<kHeadDim> queries;

  // Each query has its own scale.
  DEVICE void open(const QuantizedParameters& parameters, const WorkTile& tile, int first_row) {
    const AttentionParameters& p = parameters.attention;
    if constexpr (kListed) next_ = tile.kv_blocks.at(tile.kv_blocks.begin());
    RowQuarter::Chunks loaded[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + row_of_half(half);
      loaded[half] = RowQuarter::load(tile.address(p.q, row), row < tile.rows_end);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      __syncwarp();  // else the factors are held for the second row, and spill
      RowQuarter query(loaded[half]);
      query.scale(Smoothing::of(parameters, key_head_of(parameters, tile)).query_factors);
      query.hadamard();
      const float scale = scale_for(query.largest<4>(), 127), inverse = __fdividef(1, scale);
      query_scale_[half] = scale * (RowQuarter::kSize * Smoothing::kRange * p.scale_log2);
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
    for (int half = 0; half < 2; ++half) unit_[half] = query_scale_[half] * key_scale;
    sums_ = {};
    rose_ = false;
    const KvBlock block = kListed ? next_ : tile.kv_blocks.at(position);
    if constexpr (kListed) next_ = tile.kv_blocks.at(position + 1);
    is_on_fast_path_ = !tile.kv_blocks.needs_mask(block) && !block.is(KvBlock::kHasHoles) &&
                       !block.is(KvBlock::kMixed);
    if (!is_on_fast_path_) return;
    if constexpr (kFp8 || kIsFirstBlock)
      is_on_fast_path_ = fit_references<kIsFirstBlock>(products, rows);
    if (!kIsFirstBlock) weigh<0, kEarlySteps>(products, weights);
  }

  template <bool kIsFirstBlock = false>
  DEVICE void end(IntegerScores& products, QuantizedWeights& weights, Softmax& rows,
                  const AttentionParameters& p, const WorkTile& tile, int first_row, int position) {
    if (is_on_fast_path_) [[likely]] {
      weigh<kIsFirstBlock ? 0 : kEarlySteps, kTileN / (kFp8 ? 32 : 16)>(products, weights);
      if (!kFp8 && !kIsFirstBlock) is_on_fast_path_ = sums_.are_all_within(kLargestSum16);
    }
    if (!is_on_fast_path_) [[unlikely]] {
      fence_operand(products);  // else their floats would be kept too
      Scores scores;
#pragma unroll
      for (int i = 0; i < kTileN / 2; ++i) scores[i] = __int_as_float(products[i]) - kOrigin;
      // Never 0, as a hidden score is minus infinity.
      for (float& unit : unit_) unit = max_or_nan(unit, 0x1p-100F);
      const KvBlock block = tile.kv_blocks.at(position);
      if (kMask && block.is(KvBlock::kMixed)) apply_mask(scores, p.mask, tile, first_row, block);
      hide_keys(scores, p, tile, first_row, block);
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

 private:
  static constexpr float kLargestExponent = 8.8F;  // of an FP8 weight
  // Taking off the origin costs up to a unit, which must not carry a row's weights out of range.
  static constexpr float kLargestUnit = 1;

  // For products that still hold the origin.
  DEVICE Exponents exponents() const {
    Exponents made = lazy_.exponents(unit_, 1);
    for (int half = 0; half < 2; ++half) made.intercept[half] = made.of(-kOrigin, half);
    return made;
  }

  template <int kBegin, int kEnd>
  DEVICE void weigh(const IntegerScores& products, QuantizedWeights& weights) {
    Scores scores;
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) scores[i] = __int_as_float(products[i]);
    exponentiate<kBegin, kEnd>(scores, exponents(), weights, sums_);
  }

  // The mask is read in place. One that goes by key has few mixed blocks, and stays in the L1.
  DEVICE void apply_mask(Scores& scores, const MaskParameters& mask, const WorkTile& tile,
                         int first_row, KvBlock block) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowIndex at = tile.index_of(first_row + row_of_half(half));
      const char* row = mask.values.at(at.batch, at.head, min(at.query, mask.queries - 1));
#pragma unroll
      for (int i = 0; i < kTileN / 2; ++i) {
        if (half_of(i) != half) continue;
        const int key = min(block.first_key() + lane_column() + column_of(i), mask.keys - 1);
        const float bias = bias_of(load_mask_element(row + key * mask.values.column_stride));
        // Rounding towards zero keeps the least bias finite.
        scores[i] = fmaf(scores[i], unit_[half], __fmul_rz(bias, kLog2E));
        if (!kAdditiveMask && bias != 0) scores[i] = bias;
        if (i % 16 > 12) fence_operand(scores);  // else all the loads come first, and spill
      }
      unit_[half] = 1;
    }
  }

  // Raises the references for a first block, or if an FP8 weight would not fit. Integers compare in
  // half the instructions. False, with the references unchanged, if one would not be usable.
  template <bool kIsFirstBlock>
  DEVICE bool fit_references(const IntegerScores& products, Softmax& rows) {
    float found[2];
    bool fits = !kIsFirstBlock;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // Two chains, since each step waits for the one before.
      const auto pair = [&](int i) { return ::max(products[i], products[i + 1]); };
      int chains[2] = {pair(2 * half), pair(2 * half + 4)};
#pragma unroll
      for (int i = 2 * half + 8; i < kTileN / 2; i += 4)
        chains[i / 4 % 2] = ::max(::max(chains[i / 4 % 2], products[i]), products[i + 1]);
      const float most = __int_as_float(::max(chains[0], chains[1]));
      fits &= exponents().of(most, half) <= kLargestExponent;
      found[half] = fmaxf(__fmul_rn(most - kOrigin, unit_[half]), rows.row_max[half]);
    }
    rose_ = !__all_sync(kWholeWarp, fits);
    if (!rose_) return true;
    const bool are_usable = lazy_.is_usable(found[0], 1) && lazy_.is_usable(found[1], 1) &&
                            unit_[0] + unit_[1] <= kLargestUnit;
    if (!__all_sync(kWholeWarp, are_usable)) return false;
    lazy_.raise_to(found, rows, 1);
    return true;
  }

  float query_scale_[2];  // from an integer score to a power of 2, but for the keys' scale
  float unit_[2];         // and with it
  LazySoftmax<kReferenceExponent> lazy_;
  WeightSums sums_;
  KvBlock next_;          // of a list, read a block ahead
  bool is_on_fast_path_;  // the block needs no mask, and nothing has yet failed to fit
  bool rose_;
};

}  // namespace tilewright::kernel
