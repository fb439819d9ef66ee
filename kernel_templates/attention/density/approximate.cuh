// Adds the dropped blocks to attention's output, as if all of a block's keys and values were their
// mean. That lowers the error more than spending the same time on more blocks does.
#pragma once

#include "attention/density/sweep.cuh"

namespace tilewright::kernel {

constexpr int kApproximateRows = DensityParameters::kApproximateRows;
using ApproximateSweep = Sweep<kApproximateRows, true>;
using SweepOutput = Accumulator<kHeadDimVPadded>;

struct ApproximateStorage {
  SharedTile<kApproximateRows, kHeadDimV> outputs;
  ApproximateSweep sweep;
};
static_assert(sizeof(ApproximateStorage) == DensityParameters::approximate_bytes(kHeadDimQk));

DEVICE void load_outputs(SweepOutput& output, const ApproximateStorage& shared) {
#pragma unroll
  for (int step = 0; step < kHeadDimVPadded / 16; ++step) {
    u32 pairs[4];
    load_matrices(pairs, at_step<kApproximateRows>(own_operand(&shared.outputs), step));
    widen<kElement>(uint4{pairs[0], pairs[1], pairs[2], pairs[3]}, output + 8 * step);
  }
}

DEVICE void add_values(SweepOutput& output, const SweepScores& scores, u32 values) {
  Operand<kSweepKeys> weights;
  narrow<kElement>(scores, weights);
#pragma unroll
  for (int sixteen = 0; sixteen < kSweepKeys / 16; ++sixteen) {
#pragma unroll
    for (int step = 0; step < kHeadDimVPadded / 16; ++step) {
      u32 right[4];
      load_transposed_matrices(right, at_step<kSweepKeys>(values + operand_offset(), step) +
                                          sixteen * 16 * kPanelRowBytes);
      mma<kElement>(output + 8 * step, weights[sixteen], right);
    }
  }
}

// Through the warp's own rows of shared memory, so that a store covers whole lines.
DEVICE void store_approximated(const SweepOutput& output, const float (&factors)[2],
                               ApproximateStorage& shared, char* to, i64 stride, int rows) {
  const auto panel = [&](int index) {
    return shared_address(shared.outputs.panels[index]) + threadIdx.x / 32 * 16 * kPanelRowBytes;
  };
#pragma unroll
  for (int step = 0; step < kHeadDimVPadded / 16; ++step) {
    const float* values = output + 8 * step;
    u32 pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs[i] =
          narrow<kElement>(values[2 * i] * factors[i % 2], values[2 * i + 1] * factors[i % 2]);
    store_operand(panel(step / 4), step % 4, pairs);
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4 * shared.outputs.kPanels; ++i) {
    const int row = i % 4 * 4 + lane_index() / 8, chunk = i / 4 * 8 + lane_index() % 8;
    store_chunk_if(row < rows && chunk < kHeadDimV / 8, to + row * stride + 16 * chunk,
                   load_shared_chunk(panel(i / 4) + swizzled(row, chunk % 8)));
  }
}

extern "C" __global__ __launch_bounds__(ApproximateSweep::kThreads, 2) void approximate_dropped(
    const __grid_constant__ DensityParameters d) {
  constexpr int kThreads = ApproximateSweep::kThreads;
  ApproximateStorage& shared = *reinterpret_cast<ApproximateStorage*>(sweep_memory);
  const AttentionParameters& p = d.attention;
  const SweepPlace at(d, p.seq_len, kApproximateRows);
  const int first_row = at.first_row + threadIdx.x / 32 * 16;
  float* const lse = p.lse + at.batch * p.lse_batch_stride + at.head * p.lse_head_stride;
  let_later_kernels_start();
  wait_for_earlier_kernels();
  const auto copy = [&](auto& tile, const Rows& from) {
    copy_tile<kThreads>(tile, from.at(at.batch, at.first_row, at.head), from.token_stride,
                        p.seq_len - at.first_row);
  };
  copy(shared.sweep.queries, p.q), copy(shared.outputs, p.out);

  // The kept blocks are where the softmax starts from. A row's four threads share their sum.
  SweepRows rows;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + row_of_half(half);
    const float kept = row < p.seq_len ? lse[row] * kLog2E : 0;
    rows.most[half] = fmaxf(kept, SweepRows::kNoMax);
    rows.sum[half] = kept == minus_infinity() ? 0 : fmaf(kept, 0, 0.25F);  // keeps a NaN
  }
  SweepOutput output;
  commit_copies();
  wait_for_copies<0>();
  __syncthreads();
  load_outputs(output, shared);
  const Matrices& table = p.block_mask.table;
  const char* const flags = table.at(at.batch, at.head, min(first_row / kBlockM, d.rows - 1));
  shared.sweep.run(
      d.blocks, at.key_head, p.scale_log2, [&](int column) { return flags[column] != 0; },
      [&](SweepScores& scores, int, u32 values) {
        rows.weigh(scores);
        if (is_uniformly(rows.fade[0] != 1 || rows.fade[1] != 1)) {
#pragma unroll
          for (int i = 0; i < kHeadDimVPadded / 2; ++i) output[i] *= rows.fade[half_of(i)];
        }
        add_values(output, scores, values);
      });

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = sum_over_lanes<4>(rows.sum[half]);
    const int row = first_row + row_of_half(half);
    factors[half] = sum == 0 ? 0 : __fdividef(1, sum);
    if (lane_column() == 0 && row < p.seq_len)
      lse[row] = (rows.most[half] + __log2f(sum)) * (1 / kLog2E);
  }
  store_approximated(output, factors, shared, p.out.at(at.batch, first_row, at.head),
                     p.out.token_stride, p.seq_len - first_row);
}

}  // namespace tilewright::kernel
