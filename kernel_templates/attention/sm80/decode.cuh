// The template `decode`: a few queries against many keys, from sm_80 on. Memory is the limit, so
// each tile's keys are split among enough CTAs to fill the GPU (split-KV, or Flash-Decoding).
#include "attention/sm80/parts.cuh"
#include "attention/sparse/launches.cuh"
#include "attention/split/own_plan.cuh"

namespace tilewright::kernel {

// Into the L2, while the kernel before this one ends.
DEVICE void prefetch_first_keys(const AttentionParameters& p, const WorkTile& tile) {
  constexpr int kPrefetchedKeys = 64;
  const Span run = tile.kv_blocks.keys();
  const int end = min(min(run.begin + kPrefetchedKeys, run.end), tile.readable.end);
  for (int key = run.begin + threadIdx.x; key < end; key += kThreads) {
#pragma unroll
    for (int byte = 0; byte < 2 * max(kStoredQk, kStoredV); byte += kPanelRowBytes) {
      if (byte < 2 * kStoredQk) prefetch_to_l2(p.k.at(tile.batch, key, tile.kv_head) + byte);
      if (!kSharedKv && byte < 2 * kStoredV)
        prefetch_to_l2(p.v.at(tile.batch, key, tile.kv_head) + byte);
    }
  }
}

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ AttentionParameters p) {
  if (!kTileReadsMemory) prefetch_first_keys(p, WorkTile(p, PartCursor(p)));
  wait_for_earlier_kernels();
  // CTAs that arrive early wait on the SMs, which saves their launch but can crowd some of them.
  if (kAdmitsEarly) let_later_kernels_start();
  plan_if_alone(p);
  attend_parts(p, [] {
    if (!kAdmitsEarly) let_later_kernels_start();
  });
}

}  // namespace tilewright::kernel
