// The first launch of an 8-bit call: each head's mean key, and with FP8 its values' means and
// ranges.
//
// A row's softmax does not change when one vector is taken from every key, and its output moves by
// a vector that is taken from every value.
#pragma once

#include "common/eight_bit.cuh"

namespace tilewright::kernel {

// One head's keys and values. Those that no query sees are never read: they may hold anything.
struct KeyHead {
  const char *keys, *values;
  const u8* mask;
  Span span;
  bool has_holes = false;

  DEVICE KeyHead(const QuantizedParameters& parameters, int index) {
    const AttentionParameters& p = parameters.attention;
    const int batch = parameters.kv_heads.quotient(index);
    keys = p.k.at(batch, 0, parameters.kv_heads.remainder(index));
    values = p.v.at(batch, 0, parameters.kv_heads.remainder(index));
    mask = p.key_mask.bytes + batch * p.key_mask.stride;
    span = {0, kTopLeft ? lesser(p.kv_len, p.seq_len) : p.kv_len};
    if constexpr (kKeyMask) {
      const KeyMaskSummary summary = p.key_mask.summaries[batch];
      span = {summary.keys.begin, lesser(summary.keys.end, span.end)};
      has_holes = summary.has_holes;
    }
  }

  DEVICE bool attends(int key) const {
    return key >= span.begin && key < span.end && (!has_holes || mask[key] != 0);
  }

  // Of `count` keys from `key` on, or else the last of them.
  DEVICE int first_attended(int key, int count) const {
#pragma unroll 1
    for (; has_holes && count > 1 && !attends(key); --count) ++key;
    return key;
  }
};

DEVICE ChannelSurvey empty_survey() { return {0, 0, -minus_infinity(), minus_infinity()}; }

DEVICE void merge(ChannelSurvey& into, const ChannelSurvey& other) {
  into = {into.sum + other.sum, into.share + other.share, fminf(into.least, other.least),
          fmaxf(into.most, other.most)};
}

DEVICE float mean_of(const ChannelSurvey& survey) {
  return survey.share == 0 ? 0 : survey.sum / survey.share;
}

// Without its two extremes, lest one outlying key in a sample move all the others.
DEVICE float trimmed_mean_of(const ChannelSurvey& survey, float share) {
  constexpr int kFewestRows = 8;
  if (survey.share < kFewestRows * share) return mean_of(survey);
  return (survey.sum - survey.least * share - survey.most * share) / (survey.share - 2 * share);
}

constexpr int kSurveyThreads = QuantizedParameters::kSurveyThreads;
constexpr int kThreadsARow = kHeadDim / 8;
constexpr int kSurveyedAtOnce = kSurveyThreads / kThreadsARow;
constexpr int kLoadsInFlight = 8;

// Surveys the first attended row of every `step`. A thread takes eight channels of some of them,
// and the first kHeadDim threads get a channel's result each. `share` is a row's.
DEVICE ChannelSurvey survey(const KeyHead& head, const char* tensor, i64 stride, Span rows,
                            int step, float share) {
  // One more survey a chunk keeps a warp's stores on different banks.
  __shared__ ChannelSurvey shared[kSurveyedAtOnce][kThreadsARow][8 + 1];
  const int row = threadIdx.x / kThreadsARow, chunk = threadIdx.x % kThreadsARow;
  ChannelSurvey mine[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) mine[i] = empty_survey();
  const int apart = kSurveyedAtOnce * step;
  for (int first = rows.begin + row * step; first < rows.end; first += kLoadsInFlight * apart) {
    uint4 loaded[kLoadsInFlight];
    bool is_taken[kLoadsInFlight];
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      const int key = head.first_attended(first + load * apart, step);
      is_taken[load] = key < rows.end && head.attends(key);
      const uint4* chunks = reinterpret_cast<const uint4*>(tensor + key * stride);
      if (is_taken[load]) loaded[load] = chunks[chunk];
    }
#pragma unroll
    for (int load = 0; load < kLoadsInFlight; ++load) {
      if (!is_taken[load]) continue;
      float values[8];
      widen(loaded[load], values);
#pragma unroll
      for (int i = 0; i < 8; ++i) merge(mine[i], {values[i] * share, share, values[i], values[i]});
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    shared[row][chunk][i] = {mine[i].sum, mine[0].share, mine[i].least, mine[i].most};
  }
  __syncthreads();

  ChannelSurvey total = empty_survey();
  if (threadIdx.x >= kHeadDim) return total;
#pragma unroll
  for (int i = 0; i < kSurveyedAtOnce; ++i) {
    merge(total, shared[i][threadIdx.x / 8][threadIdx.x % 8]);
  }
  return total;
}

// A head has a block for its keys, and with FP8 one for each part of its values.
extern "C" __global__ __launch_bounds__(kSurveyThreads, 2) void survey_channels(
    const __grid_constant__ QuantizedParameters parameters) {
  let_later_kernels_start();
  wait_for_earlier_kernels();
  const AttentionParameters& p = parameters.attention;
  const float share = 1.0F / p.kv_len;
  if (!kFp8 || int(blockIdx.x) < parameters.heads) {
    // Any vector near the mean will do. This many keys typically miss it by 1/16 of their spread.
    constexpr int kSample = 256;
    const KeyHead head(parameters, blockIdx.x);
    const int step = ceil_div(greater(head.span.end - head.span.begin, 1), kSample);
    const float mean =
        trimmed_mean_of(survey(head, head.keys, p.k.token_stride, head.span, step, share), share);
    if (threadIdx.x < kHeadDim) {
      parameters.key_means[i64(blockIdx.x) * kHeadDim + threadIdx.x] = mean;
    }
  } else {
    const int part = blockIdx.x - parameters.heads;
    const KeyHead head(parameters, parameters.parts.quotient(part));
    const int begin = parameters.parts.remainder(part) * parameters.keys_a_part;
    const ChannelSurvey found = survey(head, head.values, p.v.token_stride,
                                       {begin, begin + parameters.keys_a_part}, 1, share);
    if (threadIdx.x < kHeadDim) parameters.surveys[i64(part) * kHeadDim + threadIdx.x] = found;
  }
}

}  // namespace tilewright::kernel
