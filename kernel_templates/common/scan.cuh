// Prefix sums over a CTA's threads.
#pragma once

#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

template <class Value>
struct Scanned {
  Value before, total;
};

// Gives lane l what lane l - `distance` has, and the lowest lanes a zero.
template <class Value>
DEVICE Value from_lane_below(Value value, int distance) {
  u32 words[sizeof value / 4];
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (u32& word : words) word = __shfl_sync(kWholeWarp, word, max(lane_index() - distance, 0));
  memcpy(&value, words, sizeof value);
  return lane_index() < distance ? Value{} : value;
}

// The sum up to and with this lane.
template <class Value>
DEVICE Value scan_warp(Value value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2)
    value = value + from_lane_below(value, distance);
  return value;
}

// The whole CTA calls this. It is a barrier too.
template <int kThreads, class Value>
DEVICE Scanned<Value> scan_cta(Value value) {
  constexpr int kWarps = kThreads / 32;
  __shared__ Value of_warps[kWarps + 1];
  const int warp = threadIdx.x / 32;
  const Value within = scan_warp(value);
  __syncthreads();  // an earlier scan's sums may still be in use
  if (lane_index() == 31) of_warps[warp + 1] = within;
  __syncthreads();
  if (warp == 0) {
    const Value sums = scan_warp(lane_index() < kWarps ? of_warps[lane_index() + 1] : Value{});
    if (lane_index() < kWarps) of_warps[lane_index() + 1] = sums;
    if (lane_index() == 0) of_warps[0] = {};
  }
  __syncthreads();
  return {of_warps[warp] + from_lane_below(within, 1), of_warps[kWarps]};
}

}  // namespace tilewright::kernel
