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
    for (int i = 0; i < kKeys / 2; ++i)
      scores[i] = 1 - __fdividef(2, 1 + exp2_fast(scores[i] * p.softcap_scale));
  }
  const int first_key = block * kKeys;
  if (tile.is_at_edge(block)) [[unlikely]] {
    const int origin = first_key + lane_column();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Span seen = tile.mask.seen_by(Tile::token_of(first_row + row_of_half(half)));
      const int begin = seen.begin - origin, end = seen.end - origin;
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        const bool is_hidden = column_of(i) >= end || (kSpansBeginLate && column_of(i) < begin);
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
//
// A block takes begin() and then end(). The two rows of a thread are staggered: the second's
// maximum is found beside the first's exponentials, since neither fills the SM alone.
class Softmax {
 public:
  // Finite, so that a row with nothing seen yet gives zeros and not NaN.
  static constexpr float kNoTop = -3.4028234e38F;

  float top[2] = {kNoTop, kNoTop};  // the largest score so far, unscaled
  float sum[2] = {0, 0};            // this thread's share

  template <bool kIsFirstBlock = false>
  DEVICE void begin(Scores& scores, float scale) {
    constexpr bool kAsIntegers = kHasIntegerMax3 && !kIsFirstBlock;
    float found[2] = {};
    if (!kAsIntegers || __builtin_expect(has_negative_top_, false)) {
      found[0] = float_max<0>(scores), found[1] = float_max<1>(scores);
    }
    if constexpr (kAsIntegers) integer_max<0>(scores, found[0]);
    raise<0>(scores, found[0], scale);
    exponentiate<0>(scores, scale);
    if constexpr (kAsIntegers) integer_max<1>(scores, found[1]);
    pin(scores);
    asm volatile("" : "+f"(sum[0]));
    raise<1>(scores, found[1], scale);
  }

  DEVICE void end(Scores& scores, Probabilities& probabilities, float scale) {
    if constexpr (kHasIntegerMax3) {
      has_negative_top_ =
          __any_sync(kWholeWarp, (__float_as_int(top[0]) | __float_as_int(top[1])) < 0);
    }
    exponentiate<1>(scores, scale);
    narrow(scores, probabilities);
  }

  // Whether begin() raised a top of this warp's. If not, rescale() can be left out.
  DEVICE bool rose() const { return __any_sync(kWholeWarp, shrink_[0] != 1 || shrink_[1] != 1); }

  DEVICE void rescale(Output& output) const {
#pragma unroll
    for (int i = 0; i < kChannels / 2; ++i) output[i] *= shrink_[half_of(i)];
  }

  DEVICE float row_sum(int half) const {
    const float pair = sum[half] + __shfl_xor_sync(kWholeWarp, sum[half], 1);
    return pair + __shfl_xor_sync(kWholeWarp, pair, 2);
  }

 private:
  static constexpr bool kHasIntegerMax3 = __CUDA_ARCH__ == 900;
  // Past this, the rounding error of top * scale would show in the probabilities.
  static constexpr float kLargestOffset = 0x1p15F;

  template <int kHalf>
  DEVICE float float_max(const Scores& scores) const {
    float most = top[kHalf];
#pragma unroll
    for (int i = 2 * kHalf; i < kKeys / 2; i += 4)
      most = fmaxf(most, fmaxf(scores[i], scores[i + 1]));
    return most;
  }

  // Half the instructions. Floats order as integers do while one of them is not negative.
  template <int kHalf>
  DEVICE void integer_max(const Scores& scores, float& found) const {
    int most = __float_as_int(top[kHalf]);
#pragma unroll
    for (int i = 2 * kHalf; i < kKeys / 2; i += 4) {
      most = max(max(most, __float_as_int(scores[i])), __float_as_int(scores[i + 1]));
    }
    if (!has_negative_top_) found = __int_as_float(most);
  }

  // The four threads of a row agree on its new top.
  template <int kHalf>
  DEVICE void raise(Scores& scores, float found, float scale) {
    const bool is_huge = __any_sync(kWholeWarp, fabsf(found) * scale >= kLargestOffset);
    found = fmaxf(found, __shfl_xor_sync(kWholeWarp, found, 1));
    found = fmaxf(found, __shfl_xor_sync(kWholeWarp, found, 2));
    shrink_[kHalf] = exp2_fast((top[kHalf] - found) * scale);
    sum[kHalf] = __fmul_rn(sum[kHalf], shrink_[kHalf]);
    top[kHalf] = found;
    offset_[kHalf] = found * scale;
    if (is_huge) [[unlikely]] {
#pragma unroll
      for (int i = 2 * kHalf; i < kKeys / 2; i += 4) scores[i] -= found, scores[i + 1] -= found;
      offset_[kHalf] = 0;
    }
  }

  template <int kHalf>
  DEVICE void exponentiate(Scores& scores, float scale) {
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      if (half_of(i) != kHalf) continue;
      scores[i] = exp2_fast(fmaf(scores[i], scale, -offset_[kHalf]));
      sum[kHalf] += scores[i];
    }
  }

  float offset_[2];  // what exponentiate() subtracts
  float shrink_[2];  // what the last rise of `top` did to earlier probabilities
  bool has_negative_top_ = true;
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
