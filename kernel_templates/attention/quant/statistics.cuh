// The survey before an 8-bit call: each channel's mean and range.
#pragma once

#include "attention/quant/key_head.cuh"

namespace tilewright::kernel {

// What a head has statistics of. The keys' parts are followed by the values', if those are FP8.
enum Survey { kQuerySample, kKeySample, kFirstPart };
static_assert(kFirstPart == QuantizedParameters::kSamples);

DEVICE ChannelStatistics& statistics_of(const QuantizedParameters& parameters, int head,
                                        int survey) {
  return parameters.statistics[(i64(survey) * parameters.heads + head) * kHeadDim + threadIdx.x];
}

DEVICE ChannelStatistics no_statistics() { return {0, 0, -minus_infinity(), minus_infinity()}; }

DEVICE void merge(ChannelStatistics& into, const ChannelStatistics& other) {
  into = {into.sum + other.sum, into.share + other.share, fminf(into.least, other.least),
          fmaxf(into.most, other.most)};
}

DEVICE float mean_of(const ChannelStatistics& channel) {
  return channel.share == 0 ? 0 : channel.sum / channel.share;
}

// A sample has at most this many rows, and typically misses the mean by 1/16 of their spread.
constexpr int kSample = 256;

// Without its two extremes, lest one outlier in a sample move all the others.
DEVICE float trimmed_mean_of(const ChannelStatistics& sample) {
  constexpr float kShare = 1.0F / kSample;
  if (sample.share < 8 * kShare) return mean_of(sample);
  return (sample.sum - sample.least * kShare - sample.most * kShare) / (sample.share - 2 * kShare);
}

constexpr int kStatisticsThreads = QuantizedParameters::kStatisticsThreads;
constexpr int kThreadsPerRow = kHeadDim / 8;
constexpr int kRowsAtOnce = kStatisticsThreads / kThreadsPerRow;
constexpr int kLoadsInFlight = 8;

// One more entry a chunk keeps a warp's stores on different banks.
using ThreadStatistics = ChannelStatistics[kRowsAtOnce][kThreadsPerRow][8 + 1];

// A thread takes eight channels of some of the rows, and the first kHeadDim threads get a channel's
// result each. `address` gives null for a row that is left out.
template <bool kMagnitudes, class Address>
DEVICE ChannelStatistics gather(ThreadStatistics& shared, Span rows, float share, Address address) {
  const int row = threadIdx.x / kThreadsPerRow, chunk = threadIdx.x % kThreadsPerRow;
  ChannelStatistics mine[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) mine[i] = no_statistics();
  for (int first = rows.begin + row; first < rows.end; first += kLoadsInFlight * kRowsAtOnce) {
    uint4 loaded[kLoadsInFlight];
    bool is_taken[kLoadsInFlight];
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int index = first + load * kRowsAtOnce;
      const char* from = index < rows.end ? address(index) : nullptr;
      is_taken[load] = from != nullptr;
      if (is_taken[load]) loaded[load] = reinterpret_cast<const uint4*>(from)[chunk];
    }
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      if (!is_taken[load]) continue;
      float values[8];
      widen<kElement>(loaded[load], values);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float value = kMagnitudes ? fabsf(values[i]) : values[i];
        merge(mine[i], {value * share, share, value, value});
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    shared[row][chunk][i] = {mine[i].sum, mine[0].share, mine[i].least, mine[i].most};
  }
  __syncthreads();

  ChannelStatistics total = no_statistics();
  if (threadIdx.x >= kHeadDim) return total;
#pragma unroll
  for (int i = 0; i < kRowsAtOnce; ++i) {
    merge(total, shared[i][threadIdx.x / 8][threadIdx.x % 8]);
  }
  return total;
}

DEVICE ChannelStatistics take_survey(const QuantizedParameters& parameters, const KeyHead& head,
                                     int survey) {
  __shared__ ThreadStatistics shared;
  const AttentionParameters& p = parameters.attention;
  if (survey == kQuerySample) {
    const int step = ceil_div(max(head.tokens, 1), kSample);
    return gather<true>(shared, {0, ceil_div(max(head.tokens, 0), step)}, 1.0F / kSample,
                        [&](int i) { return head.query(i * step, u32(i) % kGroupSize); });
  }
  const int keys = max(head.span.end - head.span.begin, 1);
  if (survey == kKeySample) {
    const int step = ceil_div(keys, kSample);
    return gather<false>(shared, {0, kSample}, 1.0F / kSample, [&](int i) {
      const int key = head.first_attended(head.span.begin + i * step, step);
      return head.attends(key) ? head.row(p.k, key) : nullptr;
    });
  }
  const int part = survey - kFirstPart;
  const Rows& tensor = part < parameters.parts.value ? p.k : p.v;
  return gather<false>(
      shared, even_part(head.span, parameters.parts.remainder(part), parameters.parts), 1.0F / keys,
      [&](int key) { return head.attends(key) ? head.row(tensor, key) : nullptr; });
}

// A CTA for each survey of each head. The short ones come first.
extern "C" __global__ __launch_bounds__(kStatisticsThreads, 2) void gather_statistics(
    const __grid_constant__ QuantizedParameters parameters) {
  const int index = blockIdx.x % parameters.heads, survey = blockIdx.x / parameters.heads;
  let_later_kernels_start();
  wait_for_earlier_kernels();
  const ChannelStatistics found = take_survey(parameters, KeyHead(parameters, index), survey);
  if (threadIdx.x < kHeadDim) statistics_of(parameters, index, survey) = found;
}

}  // namespace tilewright::kernel
