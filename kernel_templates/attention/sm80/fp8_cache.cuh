// The two products on an FP8 cache. Its bytes are widened in registers, so the queries and the
// weights keep their 16 bits and nothing more is rounded.
//
// ldmatrix moves pairs of bytes, which gives a thread other channels than mma expects. The queries'
// channels are shuffled to match, and the output's are put back in order at the end.
#pragma once

#include "attention/softmax.cuh"
#include "common/ptx/mma.cuh"
#include "common/tile/shared_tile.cuh"

namespace tilewright::kernel {

// A thread takes four neighbouring channels of a step, as it does of the keys. `rows` is the warp
// tile's first.
DEVICE void load_queries_for_fp8(u32 (&to)[4], u32 rows, int step) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const u32 chunk = rows + swizzled(row_of_half(i % 2), lane_index() % 4 / 2);
    to[i] = load_shared<4>(at_step<kTileM>(chunk, step) + lane_index() % 2 * 8 + i / 2 * 4);
  }
}

// `bytes` are 16 keys by 32 channels, and `half` says which 16 of those.
DEVICE void widen_keys(u32 (&operand)[4], const u32 (&bytes)[4], int half) {
#pragma unroll
  for (int eight = 0; eight < 2; ++eight) {
    operand[2 * eight] = widen_fp8<kElement, 0, 1>(bytes[2 * eight + half]);
    operand[2 * eight + 1] = widen_fp8<kElement, 2, 3>(bytes[2 * eight + half]);
  }
}

// The same, transposed. The product's first eight columns are then the even channels.
DEVICE void widen_values(u32 (&operand)[4], const u32 (&bytes)[4], int half) {
#pragma unroll
  for (int eight = 0; eight < 2; ++eight) {
    operand[eight] = widen_fp8<kElement, 0, 2>(bytes[2 * half + eight]);
    operand[2 + eight] = widen_fp8<kElement, 1, 3>(bytes[2 * half + eight]);
  }
}

// Puts the channels back in order, and scales them.
DEVICE void finish_fp8_output(Output& output, float scale) {
  const int lane = lane_index();
#pragma unroll
  for (int first = 0; first < kOwnChannels / 2; first += 8) {
    float sorted[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int from = lane / 4 * 4 + i / 4 * 2 + lane % 4 / 2;
      const float* pair = output + first + i % 2 * 4 + half_of(i) * 2;
      const float low = __shfl_sync(kWholeWarp, pair[0], from);
      const float high = __shfl_sync(kWholeWarp, pair[1], from);
      sorted[i] = (lane % 2 == 0 ? low : high) * scale;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) output[first + i] = sorted[i];
  }
}

}  // namespace tilewright::kernel
