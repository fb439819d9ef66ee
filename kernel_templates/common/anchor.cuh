// A softmax that does not follow each row's maximum. It subtracts an earlier maximum, the anchor,
// and raises that only when a weight would leave its type's range.
#pragma once

#include "common/softmax.cuh"

namespace tilewright::kernel {

// A score's weight is 2 to the power of score * slope + intercept, by its half of the rows.
struct Exponents {
  float slope[2], intercept[2];

  DEVICE float of(float score, int half) const { return fmaf(score, slope[half], intercept[half]); }
};

// A score at its row's anchor weighs 2 to the `kAnchorExponent`. The anchors are a Softmax's tops.
template <int kAnchorExponent>
class Anchors {
 public:
  // Under the anchors as they are. A row without a usable one gets weights that overflow.
  DEVICE Exponents exponents(const float (&unit)[2], float scale) const {
    return {{unit[0] * scale, unit[1] * scale}, {intercept_[0], intercept_[1]}};
  }

  // Raises the warp's anchors to this block's maxima, and gives the exponents for this block alone.
  // A thread's scores count in its own `unit`; the anchors count in the row's.
  DEVICE Exponents raise(Scores& scores, Softmax& rows, const float (&unit)[2], float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float found = minus_infinity();
#pragma unroll
      for (int i = 2 * half; i < kKeys / 2; i += 4) {
        found = fmaxf(found, fmaxf(scores[i], scores[i + 1]));
      }
      found = fmaxf(__fmul_rn(found, unit[half]), rows.top[half]);
      found = fmaxf(found, __shfl_xor_sync(kWholeWarp, found, 1));
      found = fmaxf(found, __shfl_xor_sync(kWholeWarp, found, 2));
      shrink[half] = exp2_fast((rows.top[half] - found) * scale);
      rows.sum[half] = __fmul_rn(rows.sum[half], shrink[half]);
      rows.top[half] = found;
      const bool is_usable = fabsf(found) * scale < kLargestOffset && found != Softmax::kNoTop;
      intercept_[half] = is_usable ? fmaf(-found, scale, kAnchorExponent) : -minus_infinity();
    }
    if (__all_sync(kWholeWarp, intercept_[0] + intercept_[1] < -minus_infinity())) [[likely]] {
      return exponents(unit, scale);
    }
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      scores[i] = __fmul_rn(scores[i], unit[half_of(i)]) - rows.top[half_of(i)];
    }
    return {{scale, scale}, {kAnchorExponent, kAnchorExponent}};
  }

  DEVICE void rescale(Output& output) const {
#pragma unroll
    for (int i = 0; i < kChannels / 2; ++i) output[i] *= shrink[half_of(i)];
  }

  float shrink[2];  // what the last raise() did to earlier weights

 private:
  // Past this, the intercept's rounding error would show in the weights.
  static constexpr float kLargestOffset = 0x1p15F;

  float intercept_[2] = {-minus_infinity(), -minus_infinity()};
};

}  // namespace tilewright::kernel
