// The template `decode`: a few queries against many keys, from sm_80 on. Memory is the limit, so
// each tile's keys are split among enough CTAs to fill the GPU (split-KV, or Flash-Decoding).
#include "attention/sm80/mainloop.cuh"
#include "attention/sm80/split_kv.cuh"
#include "attention/sparse/launches.cuh"

namespace tilewright::kernel {

// Into the L2, while the kernel before this one ends.
DEVICE void prefetch_first_keys(const AttentionParameters& p, const WorkTile& tile) {
  constexpr int kPrefetchedKeys = 64;
  const Span run = tile.kv_blocks.keys();
  const int end = min(min(run.begin + kPrefetchedKeys, run.end), tile.readable.end);
  for (int key = run.begin + threadIdx.x; key < end; key += kThreads) {
#pragma unroll
    for (int byte = 0; byte < 2 * max(kHeadDimQk, kHeadDimV); byte += kPanelRowBytes) {
      if (byte < 2 * kHeadDimQk) prefetch_to_l2(p.k.at(tile.batch, key, tile.kv_head) + byte);
      if (byte < 2 * kHeadDimV) prefetch_to_l2(p.v.at(tile.batch, key, tile.kv_head) + byte);
    }
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void attention(
    const __grid_constant__ AttentionParameters p) {
  extern __shared__ __align__(1024) char memory[];
  const int number = p.split.tiles.remainder(blockIdx.x), part = p.split.tiles.quotient(blockIdx.x);
  if (kTileReadsMemory) wait_for_earlier_kernels();
  WorkTile tile(p, number);
  tile.kv_blocks.keep_part(part, p.split.parts);
  if (!kTileReadsMemory) {
    prefetch_first_keys(p, tile);
    wait_for_earlier_kernels();
  }
  Mainloop16 mainloop(*reinterpret_cast<SharedStorage*>(memory), p, tile);
  clear_padding_rows(p, kThreads / 32, warp_index());
  RowState states[kWarpTiles];
  // CTAs that arrive early wait on the SMs, which saves their launch but can crowd some of them.
  if (kAdmitsEarly) let_later_kernels_start();
  mainloop.attend(states);
  if (!kAdmitsEarly) let_later_kernels_start();
  if (p.split.parts.value == 1) {
    mainloop.store(states);
  } else {
    store_part(states[0], p.split, number, 16 * mainloop.warp_tile_index(0),
               tile.rows_end - tile.first_row, part);
  }
}

}  // namespace tilewright::kernel
