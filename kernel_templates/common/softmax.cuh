// The online softmax of a warp's 16 rows.
#pragma once

#include "common/fragments.cuh"
#include "common/tile.cuh"

namespace tilewright::kernel {

using Scores = Accumulator<kKeys>;
using Probabilities = Operand<kKeys>;
using Output = Accumulator<kChannels>;

// Applies the softcap and the masks to one block's scores. `first_row` is the warp's.
DEVICE void cap_and_mask(Scores& scores, const AttentionParameters& p, const Tile& tile,
                         int first_row, int block) {
  if constexpr (kSoftcap) {
    // tanh.approx is off by 2^-11, which a cap of 50 turns into 2% of a probability.
#pragma unroll
    for (float& score : scores) score = 1 - __fdividef(2, 1 + exp2_fast(score * p.softcap_scale));
  }
  constexpr bool kHasBegin = kWindowed || kKeyMask;
  const int first_key = block * kKeys;
  if (first_key + kKeys > tile.unmasked.end || (kHasBegin && first_key < tile.unmasked.begin)) {
    const int origin = first_key + lane_column();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Span seen = tile.mask.seen_by(Tile::token_of(first_row + row_of_half(half)));
      const int begin = seen.begin - origin, end = seen.end - origin;
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        const bool is_hidden = column_of(i) >= end || (kHasBegin && column_of(i) < begin);
        if (half_of(i) == half && is_hidden) scores[i] = minus_infinity();
      }
    }
  }
  if (kKeyMask && tile.has_holes) {
    const u32* row = p.key_mask.bits + i64(tile.batch) * p.key_mask.words;
    const u16* sixteens = reinterpret_cast<const u16*>(row) + first_key / 16;
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const u32 bits = sixteens[column_of(i) / 16] >> lane_column();
      if ((bits >> column_of(i) % 16 & 1) == 0) scores[i] = minus_infinity();
    }
  }
}

// It subtracts each row's true maximum, so the largest probability is 1 and has no rounding error.
struct Softmax {
  // Finite, so that a row with nothing seen yet gives zeros and not NaN.
  static constexpr float kNoTop = -3.4028234e38F;
  // Past this, the rounding error of top * scale would show in the probabilities.
  static constexpr float kLargestOffset = 0x1p15F;

  float top[2] = {kNoTop, kNoTop};  // the largest score so far, unscaled
  float sum[2] = {0, 0};            // this thread's share
  float offset[2];                  // what exponentiate() subtracts
  float shrink[2];                  // what the last rise of `top` did to earlier probabilities
  bool is_ordinary = false;         // each of the warp's tops scales into [0, kLargestOffset)

  // Takes in a block's maxima. Returns whether the output needs rescale().
  template <bool kIsLazy>
  DEVICE bool raise(Scores& scores, float scale) {
    float found[2] = {top[0], top[1]};
    if (is_ordinary) {
      // Only integers have a three-input max. With one operand not negative, it orders floats too.
#pragma unroll
      for (int i = 0; i < kKeys / 2; i += 2) {
        float& most = found[half_of(i)];
        most = __int_as_float(max(max(__float_as_int(most), __float_as_int(scores[i])),
                                  __float_as_int(scores[i + 1])));
      }
      if (kIsLazy && __all_sync(kWholeWarp, found[0] == top[0] && found[1] == top[1])) return false;
    } else {
#pragma unroll
      for (int i = 0; i < kKeys / 2; i += 2) {
        found[half_of(i)] = fmaxf(found[half_of(i)], fmaxf(scores[i], scores[i + 1]));
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float most = found[half];
      most = fmaxf(most, __shfl_xor_sync(kWholeWarp, most, 1));
      most = fmaxf(most, __shfl_xor_sync(kWholeWarp, most, 2));
      shrink[half] = exp2_fast((top[half] - most) * scale);
      top[half] = most;
      offset[half] = most * scale;
      sum[half] *= shrink[half];
    }
    is_ordinary = __all_sync(kWholeWarp, max(__float_as_uint(offset[0]), __float_as_uint(offset[1])) <
                                             __float_as_uint(kLargestOffset));
    if (!is_ordinary &&
        __any_sync(kWholeWarp, fmaxf(fabsf(offset[0]), fabsf(offset[1])) >= kLargestOffset)) {
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) scores[i] -= top[half_of(i)];
      offset[0] = offset[1] = 0;
    }
    return true;
  }

  DEVICE void exponentiate(Scores& scores, float scale) {
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      scores[i] = exp2_fast(fmaf(scores[i], scale, -offset[half_of(i)]));
      sum[half_of(i)] += scores[i];
    }
  }

  DEVICE void rescale(Output& output) const {
#pragma unroll
    for (int i = 0; i < kChannels / 2; ++i) output[i] *= shrink[half_of(i)];
  }

  DEVICE float row_sum(int half) const {
    const float pair = sum[half] + __shfl_xor_sync(kWholeWarp, sum[half], 1);
    return pair + __shfl_xor_sync(kWholeWarp, pair, 2);
  }
};

// What a warp knows of its 16 rows after some of the keys.
struct RowState {
  Output output = {};
  Softmax softmax;
};

// A row that saw no key has a sum of 0, an output of 0 and a log-sum-exp of minus infinity.
DEVICE float normalizer(float sum) { return sum == 0 ? 0 : __fdividef(1, sum); }

DEVICE float log_sum_exp(float top, float sum, float scale) {
  constexpr float kLn2 = 0.69314718F;
  return sum == 0 ? minus_infinity() : fmaf(top, scale, __log2f(sum)) * kLn2;
}

}  // namespace tilewright::kernel
