// Attention for a few queries against many keys, from sm_80 on. Memory is the limit, so each tile's
// keys are split among enough blocks to fill the GPU, and a second launch combines the parts.
#include "common/key_mask.cuh"
#include "common/mma_pipeline.cuh"

namespace tilewright::kernel {

// A row's parts lie side by side.
DEVICE int first_part(const SplitParameters& split, int tile, int row) {
  return (tile * split.rows.value + row) * split.parts.value;
}

DEVICE void store_part(const RowState& state, const SplitParameters& split, int tile, int first_row,
                       int rows_end, int part) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = state.softmax.row_sum(half);
    const int row = first_row + row_of_half(half);
    if (row >= rows_end) continue;
    const int index = first_part(split, tile, row) + part;
    if (lane_column() == 0) {
      reinterpret_cast<float2*>(split.statistics)[index] = {state.softmax.top[half], sum};
    }
    float* output = split.outputs + index * kChannels + lane_column();
#pragma unroll
    for (int i = 2 * half; i < kChannels / 2; i += 4) {
      *reinterpret_cast<float2*>(output + column_of(i)) = {state.output[i], state.output[i + 1]};
    }
  }
}

// Into the L2, while the kernel before this one ends.
DEVICE void prefetch_first_keys(const AttentionParameters& p, const Tile& tile) {
  constexpr int kPrefetchedKeys = 64;
  const int begin = tile.blocks.begin * kKeys;
  const int end =
      lesser(lesser(begin + kPrefetchedKeys, tile.blocks.end * kKeys), tile.readable.end);
  for (int key = begin + threadIdx.x; key < end; key += kThreads) {
#pragma unroll
    for (int byte = 0; byte < 2 * kHeadDim; byte += kPanelRowBytes) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(p.k.at(tile.batch, key, tile.kv_head) + byte));
      asm volatile("prefetch.global.L2 [%0];" ::"l"(p.v.at(tile.batch, key, tile.kv_head) + byte));
    }
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void attention(
    const __grid_constant__ AttentionParameters p) {
  extern __shared__ __align__(1024) char memory[];
  const int number = p.split.tiles.remainder(blockIdx.x), part = p.split.tiles.quotient(blockIdx.x);
  if (kTileReadsMemory) wait_for_earlier_kernels();
  Tile tile(p, number, kRows);
  tile.blocks = even_part(tile.blocks, part, p.split.parts);
  if (!kTileReadsMemory) {
    prefetch_first_keys(p, tile);
    wait_for_earlier_kernels();
  }
  MmaPipeline pipeline(*reinterpret_cast<Shared*>(memory), p, tile);
  clear_padding_rows(p, kThreads / 32, warp_index());
  RowState states[kStrips];
  // Blocks that arrive early wait on the SMs, which saves their launch but can crowd some of them.
  if (kAdmitsEarly) let_later_kernels_start();
  pipeline.attend(states);
  if (!kAdmitsEarly) let_later_kernels_start();
  if (p.split.parts.value == 1) {
    pipeline.store(states);
  } else {
    store_part(states[0], p.split, number, 16 * pipeline.strip_index(0),
               tile.rows_end - tile.first_row, part);
  }
}

// A block for each row. Its threads stand in teams, each of which sums every kTeams-th part.
extern "C" __global__ __launch_bounds__(SplitParameters::kCombineThreads) void combine(
    const __grid_constant__ AttentionParameters p) {
  constexpr int kVectors = kHeadDim / 4;
  constexpr int kTeams = lesser(SplitParameters::kCombineThreads / kVectors, 16);
  __shared__ float4 totals[kTeams][kVectors];
  __shared__ float sums[kTeams];

  let_later_kernels_start();
  const SplitParameters& split = p.split;
  const int number = split.rows.quotient(blockIdx.x),
            row_in_tile = split.rows.remainder(blockIdx.x);
  const int first = first_part(split, number, row_in_tile);
  const int team = threadIdx.x / kVectors, vector = threadIdx.x % kVectors;
  wait_for_earlier_kernels();
  const Tile tile(p, number, kRows);
  const int row = tile.first_row + row_in_tile;
  if (row >= tile.rows_end) return;

  const float2* statistics = reinterpret_cast<const float2*>(split.statistics) + first;
  float top = Softmax::kNoTop;
  for (int part = lane_index(); part < split.parts.value; part += 32) {
    top = fmaxf(top, statistics[part].x);
  }
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, distance));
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
      add(exp2_fast((theirs.x - top) * p.scale),
          reinterpret_cast<const float4*>(split.outputs + (first + part) * kChannels)[vector],
          theirs.y);
    }
    totals[team][vector] = total;
    if (vector == 0) sums[team] = sum;
  }
  __syncthreads();
  if (team > 0) return;
#pragma unroll
  for (int other = 1; other < kTeams; ++other) add(1, totals[other][vector], sums[other]);

  const float factor = normalizer(sum);
  reinterpret_cast<uint2*>(tile.address(p.out, row))[vector] = {
      narrow(total.x * factor, total.y * factor), narrow(total.z * factor, total.w * factor)};
  if (kLse && vector == 0) tile.lse(p, row) = log_sum_exp(top, sum, p.scale);
}

}  // namespace tilewright::kernel
