// Attention for sm_90a. A block works through its tiles: one warpgroup loads through TMA, and
// kGroups others each take 64 rows through wgmma.
#include "common/key_mask.cuh"
#include "common/wgmma_consumer.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ HopperParameters parameters) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = warp_index();
  let_later_kernels_start();
  if (warp == 0 && elect()) shared.init_barriers();
  if (warp == 1 && elect()) prefetch_first_tile(parameters);
  __syncthreads();
  if constexpr (kCluster > 1) sync_cluster();

  if (warp < 4) {
    if (kGroups > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
    wait_for_earlier_kernels();
    if (warp == 0) {
      load_keys_and_values(shared, parameters);
    } else if (warp == 1) {
      if (elect()) load_queries(shared, parameters);
    } else if (kMayCut && warp == 2) {
      if (elect()) relay_handovers(shared, parameters.attention);
    }
  } else {
    if (kGroups > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
    wait_for_earlier_kernels();
    Consumer(shared, parameters.attention, warp - 4).run();
  }
}

}  // namespace tilewright::kernel
