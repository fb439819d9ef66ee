// Scores become cap * tanh(score / cap).
#pragma once

#include "attention/variants/variant.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

struct Softcap : Variant {
  static constexpr bool kChangesScores = true;

  static DEVICE float score(Score score, RowIndex, int, const VariantArguments& arguments) {
    const float cap = arguments.scalars[0];
    return fmaf(half_gap(score, arguments), -2 * cap, cap);
  }

  static DEVICE float slope(Score score, RowIndex, int, const VariantArguments& arguments) {
    const float gap = half_gap(score, arguments);
    return 4 * gap * (1 - gap);
  }

 private:
  // (1 - tanh) / 2. tanh.approx is off by 2^-11, which a cap of 50 turns into 2% of a weight.
  static DEVICE float half_gap(Score score, const VariantArguments& arguments) {
    const float to_exponent = arguments.scalars[1];  // 2 log2(e) / cap
    return __fdividef(1, 1 + exp2_fast(score.times(to_exponent)));
  }
};

}  // namespace tilewright::kernel
