// Estimates each block's share of its rows' weight, by attention between the pooled groups. A first
// sweep finds each row's sum, and a second adds up the normalised weights by block.
#pragma once

#include "attention/density/sweep.cuh"

namespace tilewright::kernel {

using EstimateSweep = Sweep<DensityParameters::kEstimateRows, false>;
static_assert(sizeof(EstimateSweep) == DensityParameters::estimate_bytes(kHeadDimQk));

// A thread holds the two summaries of a group, so a block is a few lanes wide and a few high.
DEVICE void store_shares(const SweepScores& weights, const DensityParameters& d, int batch_head,
                         int first_group, int first_summary) {
  constexpr int kWide = kBlockN / DensityParameters::kGroup,
                kHigh = kBlockM / DensityParameters::kGroup;
  const bool is_corner = lane_index() % kWide == 0 && lane_index() / 4 % kHigh == 0;
#pragma unroll
  for (int i = 0; i < kSweepKeys / 2; i += 2) {
    float share = sum_over_lanes<kWide>(weights[i] + weights[i + 1]);
#pragma unroll
    for (int apart = 4; apart < 4 * kHigh; apart *= 2)
      share += __shfl_xor_sync(kWholeWarp, share, apart);
    const int row = u32(first_group + row_of_half(half_of(i))) / kHigh;
    const int column = u32(first_summary + column_of(i) + lane_column()) / (2 * kWide);
    if (is_corner && row < d.rows && column < d.columns)
      d.shares[(i64(batch_head) * d.rows + row) * d.columns + column] = share;
  }
}

extern "C" __global__ __launch_bounds__(EstimateSweep::kThreads) void estimate_shares(
    const __grid_constant__ DensityParameters d) {
  EstimateSweep& sweep = *reinterpret_cast<EstimateSweep*>(sweep_memory);
  const AttentionParameters& p = d.attention;
  const SweepPlace at(d, d.query_groups, DensityParameters::kEstimateRows);
  const int first_group = at.first_row + threadIdx.x / 32 * 16;
  let_later_kernels_start();
  wait_for_earlier_kernels();
  copy_tile<EstimateSweep::kThreads>(
      sweep.queries,
      d.queries + (i64(at.batch_head) * d.query_groups + at.first_row) * 2 * kHeadDimQk,
      2 * kHeadDimQk, d.query_groups - at.first_row);
  const auto is_hidden = [](int) { return false; };
  SweepRows rows;
  sweep.run(d.groups, at.key_head, p.scale_log2, is_hidden,
            [&](SweepScores& scores, int, u32) { rows.weigh(scores); });

  // A group counts by its queries. One that has a NaN does not count, and so spares its block.
  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    constexpr int kGroup = DensityParameters::kGroup;
    const int queries = min(p.seq_len - (first_group + row_of_half(half)) * kGroup, kGroup);
    factors[half] = __fdividef(max(queries, 0), sum_over_lanes<4>(rows.sum[half]));
  }
  sweep.run(
      d.groups, at.key_head, p.scale_log2, is_hidden, [&](SweepScores& scores, int first, u32) {
#pragma unroll
        for (int i = 0; i < kSweepKeys / 2; ++i)
          scores[i] = fmaxf(exp2_fast(scores[i] - rows.most[half_of(i)]) * factors[half_of(i)], 0);
        store_shares(scores, d, at.batch_head, first_group, first);
      });
}

}  // namespace tilewright::kernel
