// A block of a Hopper kernel works through its tiles: one warpgroup loads, and kGroups others each
// take 64 rows through wgmma. The pipeline that defines `Memory` also defines produce() and
// prefetch_first_tile().
#pragma once

#include "common/epilogue.cuh"
#include "common/wgmma_rounds.cuh"

namespace tilewright::kernel {

template <class Memory, class Arithmetic, class Parameters>
DEVICE void take_roles(const Parameters& parameters) {
  extern __shared__ __align__(1024) char memory[];
  Memory& shared = *reinterpret_cast<Memory*>(memory);
  const int warp = warp_index();
  let_later_kernels_start();
  if (warp == 0 && elect()) shared.init(), fence_async_proxy();
  if (warp == 1 && elect()) prefetch_first_tile(parameters);
  __syncthreads();
  if constexpr (kCluster > 1) sync_cluster();

  if (warp < 4) {
    if (kGroups > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
    wait_for_earlier_kernels();
    if (warp < 2) {
      produce(shared, parameters, warp);
    } else if (kMayCut && warp == 2) {
      if (elect()) shared.rings.relay_handovers(parameters.attention);
    } else if (kPacked) {
      clear_padding_rows(parameters.attention, 2, warp - 2);
    }
  } else {
    if (kGroups > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
    wait_for_earlier_kernels();
    Arithmetic arithmetic(shared, parameters, warp - 4);
    Rounds(shared.rings, parameters.attention, warp - 4, arithmetic).run();
  }
}

}  // namespace tilewright::kernel
