// RMSNorm and LayerNorm of rows that a team of kLanes threads holds, computed in fp32.
#pragma once

#include "common/ptx/basic.cuh"
#include "rotary/columns.cuh"
#include "rotary/parameters.cuh"

namespace tilewright::kernel {

using Floats = Vector<true>;

// Gives each thread its team's sums. The whole CTA calls this.
template <int kSums>
DEVICE void sum_over_team(float (&sums)[kSums]) {
#pragma unroll
  for (int apart = min(kLanes, 32) / 2; apart > 0; apart /= 2) {
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, apart);
  }
  if constexpr (kLanes > 32) {
    constexpr int kWarps = kLanes / 32;
    __shared__ float of_warps[kSums][kThreads / 32];
    if (kCentres) __syncthreads();  // the sums of the mean may still be in use
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      if (lane_index() == 0) of_warps[i][threadIdx.x / 32] = sums[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      sums[i] = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp)
        sums[i] += of_warps[i][threadIdx.x / kLanes * kWarps + warp];
    }
  }
}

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
      : weights_(load_floats(affine.weight, vector, 1 - weight_offset)) {
#pragma unroll
    for (float& weight : weights_.at) weight += weight_offset;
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
