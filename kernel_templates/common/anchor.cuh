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
template <int kBegin = 0, int kEnd = kKeys / 16, class Score>
DEVICE void exponentiate(const Score (&scores)[kKeys / 2], const Exponents& exponents,
                         Probabilities& weights, WeightSums& sums) {
#pragma unroll
  for (int pair = 4 * kBegin; pair < 4 * kEnd; ++pair) {
    const int half = pair % 2;
    const float low = exp2_fast(exponents.of(scores[2 * pair], half));
    const float high = exp2_fast(exponents.of(scores[2 * pair + 1], half));
    sums.halves[half] += low + high;
    weights[pair / 4][pair % 4] = narrow(low, high);
  }
}

// The largest sum of a thread's 16-bit weights in a block. All the room is above 1, so nothing
// underflows sooner than in the exact kernel. An overflow shows in the output, and is redone.
constexpr float kLargestSum16 = kFp16 ? 0x1p15F : 0x1p40F;

// A score at its row's anchor weighs 2 to the `kAnchorExponent`. The anchors are a Softmax's tops.
template <int kAnchorExponent = 0>
class Anchors {
 public:
  // Under the anchors as they are. A row without a usable one gets weights that overflow.
  DEVICE Exponents exponents(const float (&unit)[2], float scale) const {
    return {{unit[0] * scale, unit[1] * scale}, {intercept_[0], intercept_[1]}};
  }

  static DEVICE bool is_usable(float anchor, float scale) {
    return fabsf(anchor) * scale < kLargestOffset && anchor != Softmax::kNoTop;
  }

  // To the largest of what a row's four threads have found, or its anchor.
  DEVICE void raise_to(const float (&found)[2], Softmax& rows, float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = fmaxf(found[half], rows.top[half]);
      top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, 2));
      const float fall = (rows.top[half] - top) * scale;
      rows.sum[half] = __fmul_rn(rows.sum[half], exp2_fast(fall));
      shrink_[half] = exp2_fast(fall / kShrinkSteps);
      rows.top[half] = top;
      intercept_[half] =
          is_usable(top, scale) ? fmaf(-top, scale, kAnchorExponent) : -minus_infinity();
    }
  }

  // In every row of the warp.
  DEVICE bool are_usable() const {
    return __all_sync(kWholeWarp, intercept_[0] + intercept_[1] < -minus_infinity());
  }

  // Raises the warp's anchors to this block's maxima, and gives the exponents for this block alone.
  // A thread's scores count in its own `unit`; the anchors count in the row's.
  DEVICE Exponents raise(Scores& scores, Softmax& rows, const float (&unit)[2], float scale) {
    float found[2] = {minus_infinity(), minus_infinity()};
#pragma unroll
    for (int i = 0; i < kKeys / 2; i += 2) {
      found[half_of(i)] = fmaxf(found[half_of(i)], fmaxf(scores[i], scores[i + 1]));
    }
    raise_to({__fmul_rn(found[0], unit[0]), __fmul_rn(found[1], unit[1])}, rows, scale);
    if (are_usable()) [[likely]] {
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
    for (int step = 0; step < kShrinkSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kChannels / 2; ++i) output[i] *= shrink_[half_of(i)];
    }
  }

 private:
  // A weight of 2^40 still counts after a fall that no one float can hold.
  static constexpr int kShrinkSteps = kMayRedo ? 2 : 1;
  // Past this, the intercept's rounding error would show in the weights.
  static constexpr float kLargestOffset = 0x1p15F;

  float shrink_[2];  // a step of what the last rise did to earlier weights
  float intercept_[2] = {-minus_infinity(), -minus_infinity()};
};

}  // namespace tilewright::kernel
