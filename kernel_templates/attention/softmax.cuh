// The online softmax of a warp's 16 rows. A weight is a score's exponential, before normalising.
#pragma once

#include "attention/scores.cuh"

namespace tilewright::kernel {

using Weights16 = Operand<kTileN>;
using Output = Accumulator<kOwnChannels>;

// It subtracts each row's true maximum, so the largest weight is 1 and has no rounding error.
//
// A block takes begin() and then end(). The two rows of a thread are staggered: the second's
// maximum is found beside the first's exponentials, since neither fills the SM alone.
class Softmax {
 public:
  // Finite, so that a row with nothing seen yet gives zeros and not NaN.
  static constexpr float kNoMax = -3.4028234e38F;

  float row_max[2] = {kNoMax, kNoMax};  // the largest score so far, unscaled
  float sum[2] = {0, 0};                // this thread's share of the weights' sum

  template <bool kIsFirstBlock = false>
  DEVICE void begin(Scores& scores, float scale) {
    constexpr bool kAsIntegers = kHasIntegerMax3 && !kIsFirstBlock;
    float found[2] = {};
    if (!kAsIntegers || __builtin_expect(has_negative_max_, false)) {
      found[0] = float_max<0>(scores), found[1] = float_max<1>(scores);
    }
    if constexpr (kAsIntegers) integer_max<0>(scores, found[0]);
    raise<0>(scores, found[0], scale);
    exponentiate<0>(scores, scale);
    if constexpr (kAsIntegers) integer_max<1>(scores, found[1]);
    fence_operand(scores);
    fence_operand(sum[0]);
    raise<1>(scores, found[1], scale);
  }

  DEVICE void end(Scores& scores, Weights16& weights, float scale) {
    if constexpr (kHasIntegerMax3) {
      has_negative_max_ =
          __any_sync(kWholeWarp, (__float_as_int(row_max[0]) | __float_as_int(row_max[1])) < 0);
    }
    exponentiate<1>(scores, scale);
    narrow<kElement>(scores, weights);
  }

  // Whether begin() raised a maximum of this warp's. If not, rescale() can be left out.
  DEVICE bool rose() const {
    return __any_sync(kWholeWarp, rescale_factor_[0] != 1 || rescale_factor_[1] != 1);
  }

  DEVICE float rescale_factor(int half) const { return rescale_factor_[half]; }

  DEVICE void rescale(Output& output) const {
#pragma unroll
    for (int i = 0; i < kOwnChannels / 2; ++i) output[i] *= rescale_factor_[half_of(i)];
  }

  DEVICE float row_sum(int half) const {
    const float pair = sum[half] + __shfl_xor_sync(kWholeWarp, sum[half], 1);
    return pair + __shfl_xor_sync(kWholeWarp, pair, 2);
  }

 private:
  static constexpr bool kHasIntegerMax3 = __CUDA_ARCH__ == 900;
  // Past this, the rounding error of row_max * scale would show in the weights.
  static constexpr float kLargestOffset = 0x1p15F;

  template <int kHalf>
  DEVICE float float_max(const Scores& scores) const {
    float most = row_max[kHalf];
#pragma unroll
    for (int i = 2 * kHalf; i < kTileN / 2; i += 4)
      most = fmaxf(most, fmaxf(scores[i], scores[i + 1]));
    return most;
  }

  // Half the instructions. Floats order as integers do while one of them is not negative.
  template <int kHalf>
  DEVICE void integer_max(const Scores& scores, float& found) const {
    int most = __float_as_int(row_max[kHalf]);
#pragma unroll
    for (int i = 2 * kHalf; i < kTileN / 2; i += 4) {
      most = ::max(::max(most, __float_as_int(scores[i])), __float_as_int(scores[i + 1]));
    }
    if (!has_negative_max_) found = __int_as_float(most);
  }

  // The four threads of a row agree on its new maximum.
  template <int kHalf>
  DEVICE void raise(Scores& scores, float found, float scale) {
    const bool is_huge = __any_sync(kWholeWarp, fabsf(found) * scale >= kLargestOffset);
    found = fmaxf(found, __shfl_xor_sync(kWholeWarp, found, 1));
    found = fmaxf(found, __shfl_xor_sync(kWholeWarp, found, 2));
    rescale_factor_[kHalf] = exp2_fast((row_max[kHalf] - found) * scale);
    sum[kHalf] = __fmul_rn(sum[kHalf], rescale_factor_[kHalf]);
    row_max[kHalf] = found;
    offset_[kHalf] = found * scale;
    if (is_huge) [[unlikely]] {
#pragma unroll
      for (int i = 2 * kHalf; i < kTileN / 2; i += 4) scores[i] -= found, scores[i + 1] -= found;
      offset_[kHalf] = 0;
    }
  }

  template <int kHalf>
  DEVICE void exponentiate(Scores& scores, float scale) {
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) {
      if (half_of(i) != kHalf) continue;
      scores[i] = exp2_fast(fmaf(scores[i], scale, -offset_[kHalf]));
      sum[kHalf] += scores[i];
    }
  }

  float offset_[2];          // what exponentiate() subtracts
  float rescale_factor_[2];  // what the last rise of `row_max` did to earlier weights
  bool has_negative_max_ = true;
};

// What a warp knows of its 16 rows after some of the keys.
struct RowState {
  Output output = {};
  Softmax softmax;
};

}  // namespace tilewright::kernel
