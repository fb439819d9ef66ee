// Each CTA of a split tile leaves its rows' state in scratch, and a second launch combines them.
#pragma once

#include "attention/epilogue.cuh"

namespace tilewright::kernel {

// A row's parts lie side by side.
DEVICE int first_part(const SplitKvParameters& split, int tile, int row) {
  return (tile * split.rows.value + row) * split.parts.value;
}

DEVICE void store_part(const RowState& state, const SplitKvParameters& split, int tile,
                       int first_row, int rows_end, int part) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = state.softmax.row_sum(half);
    const int row = first_row + row_of_half(half);
    if (row >= rows_end) continue;
    const int index = first_part(split, tile, row) + part;
    if (lane_column() == 0) {
      reinterpret_cast<float2*>(split.statistics)[index] = {state.softmax.row_max[half], sum};
    }
    float* output = split.outputs + index * kHeadDimVPadded + lane_column();
#pragma unroll
    for (int i = 2 * half; i < kHeadDimVPadded / 2; i += 4) {
      *reinterpret_cast<float2*>(output + column_of(i)) = {state.output[i], state.output[i + 1]};
    }
  }
}

// A CTA for each row. Its threads stand in teams, each of which sums every kTeams-th part.
extern "C" __global__ __launch_bounds__(SplitKvParameters::kCombineThreads) void combine(
    const __grid_constant__ AttentionParameters p) {
  constexpr int kVectors = kHeadDimV / 4;
  constexpr int kTeams = min(SplitKvParameters::kCombineThreads / kVectors, 16);
  __shared__ float4 totals[kTeams][kVectors];
  __shared__ float sums[kTeams];

  let_later_kernels_start();
  const SplitKvParameters& split = p.split;
  const int number = split.rows.quotient(blockIdx.x),
            row_in_tile = split.rows.remainder(blockIdx.x);
  const int first = first_part(split, number, row_in_tile);
  const int team = threadIdx.x / kVectors, vector = threadIdx.x % kVectors;
  wait_for_earlier_kernels();
  const WorkTile tile(p, number);
  const int row = tile.first_row + row_in_tile;
  if (row >= tile.rows_end) return;

  const float2* statistics = reinterpret_cast<const float2*>(split.statistics) + first;
  float row_max = Softmax::kNoMax;
  for (int part = lane_index(); part < split.parts.value; part += 32) {
    row_max = fmaxf(row_max, statistics[part].x);
  }
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    row_max = fmaxf(row_max, __shfl_xor_sync(kWholeWarp, row_max, distance));
  }

  float4 total{};
  float sum = 0;
  const auto add = [&](float weight, float4 values, float their_sum) {
    total = {fmaf(weight, values.x, total.x), fmaf(weight, values.y, total.y),
             fmaf(weight, values.z, total.z), fmaf(weight, values.w, total.w)};
    sum = fmaf(weight, their_sum, sum);
  };
  if (team < kTeams) {
#pragma unroll 4
    for (int part = team; part < split.parts.value; part += kTeams) {
      const float2 theirs = statistics[part];
      add(exp2_fast((theirs.x - row_max) * softmax_scale(p)),
          reinterpret_cast<const float4*>(split.outputs + (first + part) * kHeadDimVPadded)[vector],
          theirs.y);
    }
    totals[team][vector] = total;
    if (vector == 0) sums[team] = sum;
  }
  __syncthreads();
  if (team > 0) return;
#pragma unroll
  for (int other = 1; other < kTeams; ++other) add(1, totals[other][vector], sums[other]);

  const auto [factor, lse] = finish_row(row_max, sum, p, tile, row);
  reinterpret_cast<uint2*>(tile.address(p.out, row))[vector] = {
      narrow<kElement>(total.x * factor, total.y * factor),
      narrow<kElement>(total.z * factor, total.w * factor)};
  if (kLse && vector == 0) tile.lse(p, row) = lse;
}

}  // namespace tilewright::kernel
