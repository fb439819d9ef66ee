// The template `portable`: FlashAttention-2's loop, for sm_80 and everything later.
//
//   kernel.cuh    A persistent CTA takes tiles of kTileM rows, and each warp 16 or 32 of those.
//   kv_ring.cuh   All threads copy KV blocks ahead into shared memory, with cp.async.
//   mainloop.cuh  For each block, a warp computes Q·K, the online softmax and P·V.
#include "attention/sm80/kernel.cuh"
#include "attention/sm80/mainloop.cuh"
#include "attention/sparse/launches.cuh"

#if IS_BALANCED
#include "attention/sm80/parts.cuh"
#endif

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, kCtasPerSm) void attention(
    const __grid_constant__ AttentionParameters p) {
#if IS_BALANCED
  let_later_kernels_start();
  wait_for_earlier_kernels();
  attend_parts(p, [] {});
#else
  persistent_kernel<Mainloop16>(p, p);
#endif
}

}  // namespace tilewright::kernel
