// How a part leaves its rows in scratch, and the launch that merges the parts of each row.
#pragma once

#include "attention/epilogue.cuh"

#if IS_BALANCED
#include "attention/split/plan.cuh"
#endif

namespace tilewright::kernel {

// These two take a warp's 16 rows, of which the first `rows` exist. `slot` is the first one's.
DEVICE void store_statistics(const Softmax& softmax, const SplitParameters& split, int slot,
                             int rows) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = softmax.row_sum(half);
    if (lane_column() == 0 && row_of_half(half) < rows) {
      reinterpret_cast<float2*>(split.statistics)[slot + row_of_half(half)] = {
          softmax.row_max[half], sum};
    }
  }
}

DEVICE void store_outputs(const Output& output, const SplitParameters& split, int slot, int rows,
                          int slice) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (row_of_half(half) >= rows) continue;
    float* to = split.outputs + i64(slot + row_of_half(half)) * kHeadDimVPadded +
                slice * kOwnChannels + lane_column();
#pragma unroll
    for (int i = 2 * half; i < kOwnChannels / 2; i += 4) {
      if (has_channel(slice, column_of(i)))
        *reinterpret_cast<float2*>(to + column_of(i)) = {output[i], output[i + 1]};
    }
  }
}

// `first_row` is the warp's within the tile, and `slot` the tile's.
DEVICE void store_part(const RowState& state, const AttentionParameters& p, const WorkTile& tile,
                       int first_row, int slot, int slice = 0) {
  if (slice == 0)
    store_statistics(state.softmax, p.split, slot + first_row, tile.rows() - first_row);
  store_outputs(state.output, p.split, slot + first_row, tile.rows() - first_row, slice);
}

struct RowParts {
  int first, stride, count;  // of their slots
};

// A warp runs this, for 4 * `width` channels from `channel` on. Each `width` lanes take other
// parts.
DEVICE void merge_row(const AttentionParameters& p, const WorkTile& tile, int row, RowParts parts,
                      int channel, int width) {
  const float2* statistics = reinterpret_cast<const float2*>(p.split.statistics);
  const auto slot_of = [&](int part) { return parts.first + part * parts.stride; };
  float row_max = Softmax::kNoMax;
  for (int part = lane_index(); part < parts.count; part += 32)
    row_max = fmaxf(row_max, statistics[slot_of(part)].x);
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2)
    row_max = fmaxf(row_max, __shfl_xor_sync(kWholeWarp, row_max, distance));

  channel += 4 * (lane_index() & (width - 1));
  const float* outputs = p.split.outputs + min(channel, kHeadDimV - 4);
  float sums[5] = {};  // of four channels, and of the weights
#pragma unroll 8
  for (int part = lane_index() / width; part < parts.count; part += 32 / width) {
    const float2 theirs = statistics[slot_of(part)];
    const auto [x, y, z, w] =
        *reinterpret_cast<const float4*>(outputs + i64(slot_of(part)) * kHeadDimVPadded);
    const float weight = exp2_fast((theirs.x - row_max) * softmax_scale(p));
    const float terms[5] = {x, y, z, w, theirs.y};
#pragma unroll
    for (int i = 0; i < 5; ++i) sums[i] = fmaf(weight, terms[i], sums[i]);
  }
  for (int distance = width; distance < 32; distance *= 2) {
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }

  const auto [factor, lse] = finish_row(row_max, sums[4], p, tile, row);
  if (lane_index() >= width || channel >= kHeadDimV) return;
  *reinterpret_cast<uint2*>(tile.address(p.out, row) + 2 * channel) = {
      narrow<kElement>(sums[0] * factor, sums[1] * factor),
      narrow<kElement>(sums[2] * factor, sums[3] * factor)};
  if (kLse && channel == 0) tile.lse(p, row) = lse;
}

// A warp for each row, or where there are few rows, for a few channels of one.
extern "C" __global__ __launch_bounds__(
    SplitParameters::kMergeThreads,
    SplitParameters::kMergeCtasOfSm) void merge_parts(const __grid_constant__ AttentionParameters
                                                          p) {
  constexpr int kWarps = SplitParameters::kMergeThreads / 32;
  const SplitParameters& split = p.split;
  let_later_kernels_start();
  wait_for_earlier_kernels();
  const MergeCount count =
      is_planned(p) ? *split.merge_count : MergeCount{split.tiles.value, split.rows};
  const int seats = is_planned(p) ? split.gang.value : 1;
  const int rows = count.tiles * seats * count.most_rows, warps = gridDim.x * kWarps;
  // The order of a sum must not depend on the other rows if it is to repeat.
  const int width = kDeterministic ? 8 : rows * ceil_div(kHeadDimV, 16) <= warps ? 4 : 32;
  const int pieces = ceil_div(kHeadDimV, 4 * width);

  for (u32 job = blockIdx.x * kWarps + warp_index(); job < u32(rows) * pieces; job += warps) {
    const int index = job / pieces, row = index % count.most_rows;
    const int number = index / count.most_rows / seats, seat = index / count.most_rows % seats;
    const PlannedMerge merge =
        is_planned(p) ? split.merges[number] : PlannedMerge{WorkTile::coord_of(p, number)};
    if (is_planned(p) && merge.slots.empty()) continue;
    const WorkTile tile(p, TileCoord{merge.coord.row_tile, merge.coord.batch_head + seat});
    if (row >= tile.rows()) continue;
    RowParts parts{number * split.parts.value * split.rows + row, split.rows, split.parts.value};
    if (is_planned(p)) {
      const int stride = seats * tile.rows();
      parts = {merge.slots.begin + seat * tile.rows() + row, stride,
               (merge.slots.end - merge.slots.begin) / stride};
    }
    merge_row(p, tile, tile.first_row + row, parts, job % pieces * 4 * width, width);
  }
}

}  // namespace tilewright::kernel
