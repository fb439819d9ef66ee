// A CTA of a portable kernel works through the items that the scheduler gives it.
#pragma once

#include "attention/sm80/kv_ring.cuh"
#include "attention/stream_k.cuh"

namespace tilewright::kernel {

template <class Mainloop, class Parameters>
DEVICE void persistent_kernel(const Parameters& parameters, const AttentionParameters& p) {
  extern __shared__ __align__(1024) char memory[];
  let_later_kernels_start();
  wait_for_earlier_kernels();
  clear_padding_rows(p, kThreads / 32, warp_index());

  WorkItem item;
  bool must_retry = false;
  for (int turn = 0; p.scheduler.find<kStreamK>(blockIdx.x, turn, item); turn += !must_retry) {
    if (must_retry) item.retry();
    const WorkTile tile(p, item);
    Mainloop mainloop(*reinterpret_cast<SharedStorage*>(memory), parameters, tile);
    RowState states[kWarpTiles];
    if (kStreamK && item.resumes()) {
      const StreamKPartial partial{p.stream_k, int(blockIdx.x) - 1};
      if (threadIdx.x == 0) partial.await();
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) partial.restore(states[i], mainloop.warp_tile_index(i));
    }
    mainloop.attend(states);
    if (kStreamK && item.hands_over()) {
      const StreamKPartial partial{p.stream_k, int(blockIdx.x)};
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) partial.save(states[i], mainloop.warp_tile_index(i));
      __syncthreads();
      if (threadIdx.x == 0) partial.announce();
    } else if constexpr (kMayRetry) {
      must_retry = __syncthreads_or(mainloop.store(states)) && !must_retry;
    } else {
      mainloop.store(states);
      __syncthreads();
    }
  }
}

}  // namespace tilewright::kernel
