// Turns a head's statistics into what makes its tensors easier to quantise (smoothing).
//
// A row's softmax does not change when one vector is taken from every key, or when a channel is
// divided in the queries and multiplied in the keys. Its output moves by a vector that is taken
// from every value.
#pragma once

#include "attention/quant/statistics.cuh"

namespace tilewright::kernel {

DEVICE ChannelStatistics over_parts(const QuantizedParameters& parameters, int head, int first) {
  ChannelStatistics total = no_statistics();
#pragma unroll 8
  for (int part = 0; part < parameters.parts.value; ++part)
    merge(total, statistics_of(parameters, head, first + part));
  return total;
}

DEVICE float reach_from(float mean, const ChannelStatistics& channel) {
  return fmaxf(channel.most - mean, mean - channel.least);
}

DEVICE ValueScale value_scale(const ChannelStatistics& channel) {
  // A mean that is small beside the range is not worth removing, and may come from one outlier: it
  // would then move every other value away from 0, where FP8 is finest.
  float mean = mean_of(channel);
  if (32 * fabsf(mean) < channel.most - channel.least) mean = 0;
  return {scale_for(reach_from(mean, channel), kLargestFp8), mean};
}

// The whole CTA calls these two.
DEVICE float mean_over_channels(float value) {
  __shared__ float of_warps[kHeadDim / 32];
  const float sum = sum_over_lanes(value / kHeadDim);
  __syncthreads();
  if (lane_index() == 0) of_warps[threadIdx.x / 32] = sum;
  __syncthreads();
  float mean = 0;
#pragma unroll
  for (const float each : of_warps) mean += each;
  return mean;
}

// A few large channels would dominate a plain mean.
DEVICE float over_typical(float size) {
  return size / mean_over_channels(fminf(size, mean_over_channels(size)));
}

// A CTA for each head, and a thread for each channel.
extern "C" __global__ __launch_bounds__(kHeadDim) void find_smoothing(
    const __grid_constant__ QuantizedParameters parameters) {
  const int head = blockIdx.x, channel = threadIdx.x;
  let_later_kernels_start();
  wait_for_earlier_kernels();
  const float query_size = trimmed_mean_of(statistics_of(parameters, head, kQuerySample));
  const float key_mean = trimmed_mean_of(statistics_of(parameters, head, kKeySample));
  const float key_size = reach_from(key_mean, over_parts(parameters, head, kFirstPart));
  if constexpr (kFp8) {
    parameters.scales[i64(head) * kHeadDim + channel] =
        value_scale(over_parts(parameters, head, kFirstPart + parameters.parts.value));
  }
  // A score's error goes with the product of the two rows' norms, which is least if they share a
  // large channel evenly. The keys' size is over all of them, as a sample would miss a spike.
  const float even = rsqrtf(over_typical(key_size) / over_typical(query_size));
  const float shift = fminf(fmaxf(even, 1), Smoothing::kRange);  // 1 for NaN
  Smoothing& smoothing = Smoothing::of(parameters, head);
  smoothing.key_means[channel] = key_mean;
  smoothing.key_factors[channel] = shift / Smoothing::kRange;
  smoothing.query_factors[channel] = 1 / shift;
}

}  // namespace tilewright::kernel
