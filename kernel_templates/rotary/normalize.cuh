// RMSNorm and LayerNorm of one vector of a row, computed in fp32.
#pragma once

#include "rotary/share.cuh"

namespace tilewright::kernel {

using Floats = Vector<true>;

DEVICE Floats load_floats(Elements from, int vector, float otherwise) {
  Floats values;
  if (from.data == nullptr) {
#pragma unroll
    for (float& value : values.at) value = otherwise;
  } else if (kFp32 || from.type == Type::fp32) {
    values = static_cast<const Floats*>(from.data)[vector];
  } else {
    const Channels narrow = static_cast<const Channels*>(from.data)[vector];
#pragma unroll
    for (int i = 0; i < kVector; ++i) values.at[i] = to_float(narrow.at[i]);
  }
  return values;
}

DEVICE Floats load_weights(const Affine& affine, int vector, float offset) {
  Floats weights = load_floats(affine.weight, vector, 1 - offset);
#pragma unroll
  for (float& weight : weights.at) weight += offset;
  return weights;
}

// Two values share a conversion, which is the scarce instruction here.
DEVICE Channels rounded(const Floats& values) {
  Channels result;
  if constexpr (kFp32) {
    memcpy(&result, &values, sizeof result);
  } else {
    u32 pairs[(kVector + 1) / 2];
#pragma unroll
    for (int i = 0; i < kVector; i += 2) {
      pairs[i / 2] = narrow<kElement>(values.at[i], values.at[min(i + 1, kVector - 1)]);
    }
    memcpy(&result, pairs, sizeof result);
  }
  return result;
}

// One vector's weights and biases, which serve each of a thread's heads.
class VectorAffine {
 public:
  DEVICE VectorAffine(const Affine& affine, int vector, float weight_offset)
      : weights_(load_weights(affine, vector, weight_offset)) {
    if (kCentres) biases_ = load_floats(affine.bias, vector, 0);
  }

  DEVICE void normalize(Channels& x, float mean, float factor) const {
    Floats values;
#pragma unroll
    for (int i = 0; i < kVector; ++i) values.at[i] = (to_float(x.at[i]) - mean) * factor;
    if (kRoundsTwice) x = rounded(values);
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float plain = kRoundsTwice ? to_float(x.at[i]) : values.at[i];
      values.at[i] = kCentres ? fmaf(plain, weights_.at[i], biases_.at[i]) : plain * weights_.at[i];
    }
    x = rounded(values);
  }

 private:
  Floats weights_, biases_;
};

}  // namespace tilewright::kernel
