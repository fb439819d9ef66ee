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
  int first, stride, end;  // of their slots
};

// Four channels of a row, and their weights' sum, over some of its parts.
struct PartSums {
  float row_max = Softmax::kNoMax;
  float sums[5] = {};

  DEVICE void raise(float most, float scale) {
    const float fade = exp2_fast((row_max - most) * scale);
    row_max = most;
#pragma unroll
    for (float& sum : sums) sum *= fade;
  }

  // Several parts are loaded at once, since the merge's time is its waits for the L2.
  DEVICE void add(const AttentionParameters& p, RowParts parts, int first, int apart, int channel) {
    constexpr int kLoads = SplitParameters::kPartsAtOnce;
    float2 statistics[kLoads];
    float4 outputs[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      statistics[i] = {Softmax::kNoMax, 0}, outputs[i] = {};
      const int slot = parts.first + (first + i * apart) * parts.stride;
      if (slot >= parts.end) continue;
      statistics[i] = reinterpret_cast<const float2*>(p.split.statistics)[slot];
      outputs[i] =
          *reinterpret_cast<const float4*>(p.split.outputs + i64(slot) * kHeadDimVPadded + channel);
    }
    float most = row_max;
#pragma unroll
    for (const float2 each : statistics) most = fmaxf(most, each.x);
    raise(most, softmax_scale(p));
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const float weight = exp2_fast((statistics[i].x - most) * softmax_scale(p));
      const auto [x, y, z, w] = outputs[i];
      const float terms[5] = {x, y, z, w, statistics[i].y};
#pragma unroll
      for (int j = 0; j < 5; ++j) sums[j] = fmaf(weight, terms[j], sums[j]);
    }
  }

  // With those of the lanes that are a multiple of `width` away.
  DEVICE void join(int width, float scale) {
    float most = row_max;
#pragma unroll 1
    for (int distance = width; distance < 32; distance *= 2)
      most = fmaxf(most, __shfl_xor_sync(kWholeWarp, most, distance));
    raise(most, scale);
#pragma unroll 1
    for (int distance = width; distance < 32; distance *= 2) {
#pragma unroll
      for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, distance);
    }
  }
};

// A warp runs this, for 4 * `width` channels from `channel` on. Each `width` lanes take other
// parts.
DEVICE void merge_row(const AttentionParameters& p, const WorkTile& tile, int row, RowParts parts,
                      int channel, int width) {
  const int shift = __ffs(width) - 1, apart = 32 >> shift;
  channel += 4 * (lane_index() & (width - 1));
  PartSums merged;
#pragma unroll 1
  for (int part = 0; parts.first + part * parts.stride < parts.end;
       part += SplitParameters::kPartsAtOnce * apart)
    merged.add(p, parts, part + (lane_index() >> shift), apart, min(channel, kHeadDimV - 4));
  merged.join(width, softmax_scale(p));

  const auto& [row_max, sums] = merged;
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
  const bool awaits_count = is_planned(p) && !split.plans_itself;
  if (awaits_count) wait_for_earlier_kernels();
  const MergeCount count =
      awaits_count ? *split.merge_count : MergeCount{split.tiles.value, split.rows};
  const int seats = is_planned(p) ? split.gang.value : 1;
  const int rows = count.tiles * seats * count.most_rows, warps = gridDim.x * kWarps;
  const int width = split.merge_width > 0                     ? split.merge_width
                    : rows * ceil_div(kHeadDimV, 16) <= warps ? 4
                                                              : 32;
  const int pieces = ceil_div(kHeadDimV, 4 * width);

  for (u32 job = blockIdx.x * kWarps + warp_index(); job < u32(rows) * pieces; job += warps) {
    int index = job / pieces, row = index % count.most_rows, channel = job % pieces * 4 * width;
    int number = index / count.most_rows / seats, seat = index / count.most_rows % seats;
    // The divisions hide behind attention's end.
    fence_operand(row), fence_operand(channel), fence_operand(number), fence_operand(seat);
    wait_for_earlier_kernels();
    const PlannedMerge merge =
        is_planned(p) ? split.merges[number] : PlannedMerge{WorkTile::coord_of(p, number)};
    if (is_planned(p) && merge.slots.empty()) continue;
    const WorkTile tile(p, TileCoord{merge.coord.row_tile, merge.coord.batch_head + seat});
    if (row >= tile.rows()) continue;
    const int tile_slots = split.parts.value * split.rows;
    RowParts parts{number * tile_slots + row, split.rows, (number + 1) * tile_slots};
    if (is_planned(p)) {
      parts = {merge.slots.begin + seat * tile.rows() + row, seats * tile.rows(), merge.slots.end};
    }
    merge_row(p, tile, tile.first_row + row, parts, channel, width);
  }
}

}  // namespace tilewright::kernel
