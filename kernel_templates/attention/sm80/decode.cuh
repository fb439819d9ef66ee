// The template `decode`: a few queries against many keys, from sm_80 on. Memory is the limit, so
// each tile's keys are split among enough CTAs to fill the GPU (split-KV, or Flash-Decoding).
#include "attention/sm80/parts.cuh"
#include "attention/sparse/launches.cuh"
#include "attention/split/own_plan.cuh"

namespace tilewright::kernel {

// Into the L2, while the kernel before this one ends.
DEVICE void prefetch_keys(const AttentionParameters& p, int batch, int kv_head, Span keys) {
  for (int key = keys.begin + threadIdx.x; key < min(keys.end, p.kv_len); key += kThreads) {
#pragma unroll
    for (int byte = 0; byte < 2 * max(kStoredQk, kStoredV); byte += kPanelRowBytes) {
      if (byte < 2 * kStoredQk) prefetch_to_l2(p.k.at(batch, key, kv_head) + byte);
      if (!kSharedKv && byte < 2 * kStoredV) prefetch_to_l2(p.v.at(batch, key, kv_head) + byte);
    }
  }
}

DEVICE void prefetch_first_keys(const AttentionParameters& p) {
  if constexpr (!kTileReadsMemory) {
    const WorkTile tile(p, PartCursor(p));
    const Span own = tile.kv_blocks.keys();
    prefetch_keys(p, tile.batch, tile.kv_head, {own.begin, min(own.begin + 64, own.end)});
  } else if (kPageSize == 0 && !kPacked && !kWindowed && is_planned(p)) {
    // No CTA knows its part yet. A sequence's first keys are some CTA's, and memory would be idle.
    const int count = p.split.plans_itself ? 16 : 48;
    const int turn = p.head_groups.quotient(blockIdx.x), first = u32(turn) / p.batch * count;
    prefetch_keys(p, u32(turn) % p.batch, p.head_groups.remainder(blockIdx.x),
                  {first, first + count});
  }
}

// All else waits for them.
DEVICE void prefetch_lengths(const AttentionParameters& p) {
  if (const int batch = 8 * threadIdx.x; kKvLens && blockIdx.x < 8 && batch < p.batch)
    prefetch_to_l2(reinterpret_cast<const char*>(p.kv_lens + batch));
}

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ AttentionParameters p) {
  prefetch_lengths(p);
  prefetch_first_keys(p);
  wait_for_earlier_kernels();
  // CTAs that arrive early wait on the SMs, which saves their launch but can crowd some of them.
  if (kAdmitsEarly) let_later_kernels_start();
  plan_if_alone(p);
  attend_parts(p, [] {
    if (!kAdmitsEarly) let_later_kernels_start();
  });
}

}  // namespace tilewright::kernel
