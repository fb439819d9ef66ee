// A warp's 16 rows in an 8-bit kernel: their queries, which it quantises itself, their softmax, and
// their way back to the inputs' scale.
#pragma once

#include "common/anchor.cuh"
#include "common/eight_bit.cuh"
#include "common/epilogue.cuh"

namespace tilewright::kernel {

// Products of codes. begin() leaves the bits of their weights in the same registers.
using CodeProducts = int[kKeys / 2];

// In FP8, or else in the inputs' type.
using QuantizedWeights = u32[kKeys / (kFp8 ? 32 : 16)][4];

DEVICE i64 first_block_of(const QuantizedParameters& parameters, const Tile& tile) {
  return i64(tile.batch * parameters.kv_heads.value + tile.kv_head) * parameters.blocks.value;
}

class QuantizedStrip {
 public:
  ByteOperand<kHeadDim> queries;

  // Each query has its own scale.
  DEVICE void open(const AttentionParameters& p, const Tile& tile, int first_row) {
    RowQuarter rows[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + row_of_half(half);
      rows[half].load(tile.address(p.q, row), row < tile.rows_end);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows[half].rotate();
      const float scale = scale_for(rows[half].largest<4>(), 127), inverse = 1 / scale;
      query_scale_[half] = scale * RowQuarter::kSize * p.scale;
#pragma unroll
      for (int chunk = 0; chunk < kHeadDim / 16; ++chunk) {
        queries[chunk / 2][chunk % 2 * 2 + half] = rows[half].codes(chunk, inverse);
      }
    }
    anchors_ = {};
  }

  template <bool kIsFirstBlock = false>
  DEVICE void begin(CodeProducts& products, float key_scale, Softmax& rows,
                    const AttentionParameters& p, const Tile& tile, int first_row, int block) {
    // Never 0, as a hidden score is minus infinity.
    const float unit[2] = {max_or_nan(query_scale_[0] * key_scale, 0x1p-100F),
                           max_or_nan(query_scale_[1] * key_scale, 0x1p-100F)};
    Exponents exponents = anchors_.exponents(unit, 1);
    rose_ = kIsFirstBlock || !fits(products, exponents);
    Scores scores;
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) scores[i] = products[i];
    cap_and_mask(scores, p, tile, first_row, block);
    if (rose_) [[unlikely]] {
      exponents = anchors_.raise(scores, rows, unit, 1);
    }
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const float weight = exp2_fast(exponents.of(scores[i], half_of(i)));
      rows.sum[half_of(i)] += weight;
      products[i] = __float_as_int(weight);
    }
  }

  DEVICE void end(const CodeProducts& products, QuantizedWeights& weights, Output& output) const {
    if (rose_) anchors_.rescale(output);
    const auto weight = [&](int i) { return __int_as_float(products[i]); };
#pragma unroll
    for (int word = 0; word < int(sizeof(weights) / sizeof(u32)); ++word) {
      const int i = kFp8 ? word / 2 * 8 + word % 2 * 2 : 2 * word;
      if constexpr (kFp8) {
        weights[word / 4][word % 4] =
            to_fp8(weight(i), weight(i + 1), weight(i + 4), weight(i + 5));
      } else {
        weights[word / 4][word % 4] = narrow(weight(i), weight(i + 1));
      }
    }
  }

  // What the last begin() did to earlier weights.
  DEVICE float shrink(int half) const { return rose_ ? anchors_.shrink[half] : 1; }

  static DEVICE void store(RowState& state, const QuantizedParameters& parameters, const Tile& tile,
                           int first_row, u32 staging) {
    if (kFp8 && !tile.blocks.empty()) restore_values(state, parameters, tile);
    store_rows(state, parameters.attention, tile, first_row, staging);
  }

 private:
  // The largest exponent is a little under the weights' range; in bf16, as in RelaxedArithmetic.
  static constexpr int kAnchorExponent = kFp8 ? 6 : kFp16 ? 0 : -40;
  static constexpr float kLargestExponent = kFp8 ? 8.8F : kFp16 ? 15.9F : 0;

  // Before the masks, since integers compare in half the instructions. A hidden key can at worst
  // send the warp to find the true maxima.
  static DEVICE bool fits(const CodeProducts& products, const Exponents& exponents) {
    bool all_fit = true;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int most = max(products[2 * half], products[2 * half + 1]);
#pragma unroll
      for (int i = 2 * half + 4; i < kKeys / 2; i += 4) {
        most = max(max(most, products[i]), products[i + 1]);
      }
      all_fit &= exponents.of(most, half) <= kLargestExponent;
    }
    return __all_sync(kWholeWarp, all_fit);
  }

  // Leaves the finished output, with a sum of 1. A row that saw no key stays 0.
  static DEVICE void restore_values(RowState& state, const QuantizedParameters& parameters,
                                    const Tile& tile) {
    const i64 head = tile.batch * parameters.kv_heads.value + tile.kv_head;
    const ValueScale* scales = parameters.scales + head * kHeadDim + lane_column();
    const float factor[2] = {normalizer(state.softmax.row_sum(0)),
                             normalizer(state.softmax.row_sum(1))};
#pragma unroll
    for (int first = 0; first < kChannels / 2; first += 4) {
      const float4 two = *reinterpret_cast<const float4*>(scales + column_of(first));
#pragma unroll
      for (int i = first; i < first + 4; ++i) {
        const ValueScale channel = i % 2 == 0 ? ValueScale{two.x, two.y} : ValueScale{two.z, two.w};
        const float code = state.output[i] * factor[half_of(i)];
        state.output[i] = factor[half_of(i)] == 0 ? 0 : fmaf(code, channel.scale, channel.mean);
      }
    }
    state.softmax.sum[0] = state.softmax.sum[1] = 0.25F;
  }

  float query_scale_[2];  // from a product of codes to a power of 2, but for the keys' scale
  Anchors<kAnchorExponent> anchors_;
  bool rose_;
};

}  // namespace tilewright::kernel
