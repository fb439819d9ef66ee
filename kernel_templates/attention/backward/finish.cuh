// The launch after the main one turns sums in fp32 into gradients.
#pragma once

#include "attention/backward/dq_sums.cuh"
#include "attention/backward/epilogue.cuh"
#include "attention/backward/masks.cuh"

namespace tilewright::kernel {

constexpr int kSmallWarps = kSmallThreads / 32;

// Shared memory turns the slab's sums back into rows. A slab that no tile reached gets zeros.
DEVICE void finish_slab(const BackwardParameters& b, int number) {
  constexpr int kRowWidth = kHeadDimQkPadded + 8;  // the gap keeps rows on different banks
  constexpr int kFragments = kSlabFloats / 128, kEights = kTileM / 8;
  constexpr int kPasses = ceil_div(kFragments, kSmallWarps);
  __shared__ __align__(16) u16 rows[kTileM][kRowWidth];
  const Slab slab(b, number);
  if (slab.queries.empty()) return;
  const bool is_reached = b.turns[number] > 0;
  const auto fragment = [](int pass) { return pass * kSmallWarps + int(threadIdx.x / 32); };
  float4 sums[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (fragment(pass) < kFragments)
      sums[pass] = read_fragment(slab_sums(b, number) + 128 * fragment(pass));
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (fragment(pass) >= kFragments) break;
    const float scale = b.attention.scale;
    const auto [x, y, z, w] = sums[pass];
    const u32 pairs[2] = {narrow<kElement>(x * scale, y * scale),
                          narrow<kElement>(z * scale, w * scale)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[fragment(pass) % kEights * 8 + lane_column() + i % 2]
          [fragment(pass) / kEights * 16 + row_of_half(i / 2)] = pairs[i / 2] >> i % 2 * 16;
    }
  }
  __syncthreads();
  constexpr u32 kChunks = kHeadDimQk / 8;
#pragma unroll
  for (int pass = 0; pass < ceil_div(kTileM * kChunks, kSmallThreads); ++pass) {
    const u32 index = pass * kSmallThreads + threadIdx.x, row = index / kChunks,
              chunk = index % kChunks;
    const int query = slab.queries.begin + row;
    if (query >= slab.queries.end) break;
    reinterpret_cast<uint4*>(slab.address(b.gradients.dq, query))[chunk] =
        is_reached ? reinterpret_cast<const uint4*>(rows[row])[chunk] : uint4{};
  }
}

// Some rows of a tile that was cut, whose parts are added in order.
DEVICE void finish_partials(const BackwardParameters& b, int number) {
  constexpr u32 kRows = BackwardParameters::kPartialRows, kFours = (kHeadDimQk + kHeadDimV) / 4;
  const int cut = number / (kTileN / kRows), parts = b.order.parts.value;
  const KeyTile tile(b, b.order.tile(b.order.cut.begin + cut));
  for (u32 index = threadIdx.x; index < kRows * kFours; index += kSmallThreads) {
    const int row = number % (kTileN / kRows) * kRows + index / kFours;
    if (tile.first_key() + row >= tile.sequence.key_slots) break;
    const bool is_value = index % kFours * 4 >= kHeadDimQk;
    const int channel = index % kFours * 4 - (is_value ? kHeadDimQk : 0);
    float4 sum{};
#pragma unroll 4
    for (int part = 0; part < parts; ++part) {
      const float4 one = *reinterpret_cast<const float4*>(partial_row(b, cut * parts + part, row) +
                                                          (is_value ? kStoredQk : 0) + channel);
      sum = {sum.x + one.x, sum.y + one.y, sum.z + one.z, sum.w + one.w};
    }
    const float factor = is_value ? value_factor(b.attention) : b.attention.scale;
    *reinterpret_cast<uint2*>(tile.address(is_value ? b.gradients.dv : b.gradients.dk, row) +
                              2 * channel) = {narrow<kElement>(sum.x * factor, sum.y * factor),
                                              narrow<kElement>(sum.z * factor, sum.w * factor)};
  }
}

// One warp runs this.
DEVICE void finish_sink(const BackwardParameters& b, int head) {
  const int blocks = b.query_blocks.value;
  float sum = 0;
  for (int i = lane_index(); i < b.heads.quotient(b.slabs); i += 32) {
    sum += b.sink_sums[(b.query_blocks.quotient(i) * b.heads.value + head) * blocks +
                       b.query_blocks.remainder(i)];
  }
  sum = sum_over_lanes(sum);
  if (lane_index() == 0) b.gradients.d_sinks[head] = sum;
}

// A padded packed batch has tokens before its first sequence or after its last.
template <int kHeadDim>
DEVICE void clear_padding(const Rows& tensor, const int* starts, int batch, int tokens,
                          Divisor heads) {
  const int before = starts[0], after = starts[batch];
  const int rows = (before + tokens - after) * heads.value;
#pragma unroll 1
  for (int row = blockIdx.x * kSmallWarps + threadIdx.x / 32; row < rows;
       row += gridDim.x * kSmallWarps) {
    const int index = heads.quotient(row), token = index < before ? index : index - before + after;
    store_chunk_if(lane_index() < kHeadDim / 8,
                   tensor.at(0, token, heads.remainder(row)) + 16 * lane_index(), {});
  }
}

// Its first CTAs take the partials, and the others a slab each. The last slabs go first, since they
// are the likeliest to be in the L2.
extern "C" __global__ __launch_bounds__(kSmallThreads) void finish(
    const __grid_constant__ BackwardParameters b) {
  const AttentionParameters& p = b.attention;
  let_later_kernels_start();
  wait_for_earlier_kernels();
  if constexpr (kPacked) {
    clear_padding<kHeadDimQk>(b.gradients.dq, p.cu_seqlens_q, p.batch, p.total_tokens, b.heads);
    clear_padding<kHeadDimQk>(b.gradients.dk, p.cu_seqlens_k, p.batch, b.total_keys, b.kv_heads);
    clear_padding<kHeadDimV>(b.gradients.dv, p.cu_seqlens_k, p.batch, b.total_keys, b.kv_heads);
  }
  if (kSinks && warp_index() == 0) {
    for (int head = blockIdx.x; head < b.heads.value; head += gridDim.x) finish_sink(b, head);
  }
  const int for_partials =
      (b.order.cut.end - b.order.cut.begin) * (kTileN / BackwardParameters::kPartialRows);
  if (blockIdx.x < for_partials) {
    finish_partials(b, blockIdx.x);
  } else if (b.slabs > 0) {
    finish_slab(b, gridDim.x - 1 - blockIdx.x);
  }
}

}  // namespace tilewright::kernel
