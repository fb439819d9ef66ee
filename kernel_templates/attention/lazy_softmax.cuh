// A softmax that does not follow each row's maximum. It subtracts an earlier maximum, the row's
// reference, and raises that only when a weight would leave its type's range.
#pragma once

#include "attention/softmax.cuh"

namespace tilewright::kernel {

// A score's weight is 2 to the power of score * slope + intercept, by its half of the rows.
struct Exponents {
  float slope[2], intercept[2];

  DEVICE float of(float score, int half) const { return fmaf(score, slope[half], intercept[half]); }
};

// A thread's share of the sums of one block's weights.
struct WeightSums {
  float halves[2] = {-0.0F, -0.0F};  // adding to this is no instruction

  DEVICE void add_to(Softmax& rows) const { rows.sum[0] += halves[0], rows.sum[1] += halves[1]; }

  // False for NaN.
  DEVICE bool are_all_within(float limit) const {
    return __all_sync(kWholeWarp, halves[0] + halves[1] <= limit);
  }
};

// The 16-bit weights of some steps of 16 keys.
template <int kBegin = 0, int kEnd = kTileN / 16>
DEVICE void exponentiate(const Scores& scores, const Exponents& exponents, Weights16& weights,
                         WeightSums& sums) {
#pragma unroll
  for (int pair = 4 * kBegin; pair < 4 * kEnd; ++pair) {
    const int half = pair % 2;
    const float low = exp2_fast(exponents.of(scores[2 * pair], half));
    const float high = exp2_fast(exponents.of(scores[2 * pair + 1], half));
    sums.halves[half] += low + high;
    weights[pair / 4][pair % 4] = narrow<kElement>(low, high);
  }
}

// The largest sum of a thread's 16-bit weights in a block. All the room is above 1, so nothing
// underflows sooner than in the exact kernel. An overflow shows in the output, and is retried.
constexpr float kLargestSum16 = kElement == Half::fp16 ? 0x1p15F : 0x1p40F;

// It keeps each row's reference in a Softmax's `row_max`. A score at the reference weighs 2 to the
// `kReferenceExponent`.
template <int kReferenceExponent = 0>
class LazySoftmax {
 public:
  // Under the references as they are. A row without a usable one gets weights that overflow.
  DEVICE Exponents exponents(const float (&unit)[2], float scale) const {
    return {{unit[0] * scale, unit[1] * scale}, {intercept_[0], intercept_[1]}};
  }

  static DEVICE bool is_usable(float reference, float scale) {
    return fabsf(reference) * scale < kLargestOffset && reference != Softmax::kNoMax;
  }

  // To the largest of what a row's four threads have found, or its reference.
  DEVICE void raise_to(const float (&found)[2], Softmax& rows, float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float row_max = fmaxf(found[half], rows.row_max[half]);
      row_max = fmaxf(row_max, __shfl_xor_sync(kWholeWarp, row_max, 1));
      row_max = fmaxf(row_max, __shfl_xor_sync(kWholeWarp, row_max, 2));
      const float fall = (rows.row_max[half] - row_max) * scale;
      rows.sum[half] = __fmul_rn(rows.sum[half], exp2_fast(fall));
      rescale_factor_[half] = exp2_fast(fall / kRescaleSteps);
      rows.row_max[half] = row_max;
      intercept_[half] =
          is_usable(row_max, scale) ? fmaf(-row_max, scale, kReferenceExponent) : -minus_infinity();
    }
  }

  // In every row of the warp.
  DEVICE bool are_usable() const {
    return __all_sync(kWholeWarp, intercept_[0] + intercept_[1] < -minus_infinity());
  }

  // Raises the warp's references to this block's maxima, and gives the exponents for this block
  // alone. A thread's scores count in its own `unit`; the references count in the row's.
  DEVICE Exponents raise(Scores& scores, Softmax& rows, const float (&unit)[2], float scale) {
    float found[2] = {minus_infinity(), minus_infinity()};
#pragma unroll
    for (int i = 0; i < kTileN / 2; i += 2) {
      found[half_of(i)] = fmaxf(found[half_of(i)], fmaxf(scores[i], scores[i + 1]));
    }
    raise_to({__fmul_rn(found[0], unit[0]), __fmul_rn(found[1], unit[1])}, rows, scale);
    if (are_usable()) [[likely]] {
      return exponents(unit, scale);
    }
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) {
      scores[i] = __fmul_rn(scores[i], unit[half_of(i)]) - rows.row_max[half_of(i)];
    }
    return {{scale, scale}, {kReferenceExponent, kReferenceExponent}};
  }

  DEVICE void rescale(Output& output) const {
#pragma unroll
    for (int step = 0; step < kRescaleSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kHeadDimVPadded / 2; ++i) output[i] *= rescale_factor_[half_of(i)];
    }
  }

 private:
  // A weight of 2^40 still counts after a fall that no one float can hold.
  static constexpr int kRescaleSteps = kMayRetry ? 2 : 1;
  // Past this, the intercept's rounding error would show in the weights.
  static constexpr float kLargestOffset = 0x1p15F;

  float rescale_factor_[2];  // a step of what the last rise did to earlier weights
  float intercept_[2] = {-minus_infinity(), -minus_infinity()};
};

}  // namespace tilewright::kernel
