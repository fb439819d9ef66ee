// The `relaxed` class on sm_90a: the exact kernel's producers, with an anchored softmax.
#include "common/key_mask.cuh"
#include "common/wgmma_relaxed.cuh"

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
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
    wait_for_earlier_kernels();
    if (warp == 0) {
      load_keys_and_values(shared, parameters);
    } else if (warp == 1) {
      if (elect()) load_queries(shared, parameters);
    } else if (kMayCut && warp == 2) {
      if (elect()) relay_handovers(shared, parameters.attention);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
    wait_for_earlier_kernels();
    RelaxedArithmetic arithmetic(shared, parameters.attention, warp - 4);
    Rounds(shared, parameters.attention, warp - 4, arithmetic).run();
  }
}

}  // namespace tilewright::kernel
