// Warp specialisation: a CTA's first warpgroup produces, and the others consume. The header that
// defines `Storage` also defines produce() and prefetch_first_tile().
#pragma once

#include "attention/epilogue.cuh"
#include "attention/sm90/mainloop.cuh"

namespace tilewright::kernel {

// One CTA of two warpgroups has all the registers that a thread can use.
constexpr bool kMovesRegisters = kConsumerWarpgroups * kCtasPerSm > 1;

template <class Storage, class Math, class Parameters>
DEVICE void warp_specialized_kernel(const Parameters& parameters) {
  extern __shared__ __align__(1024) char memory[];
  Storage& shared = *reinterpret_cast<Storage*>(memory);
  const int warp = warp_index();
  let_later_kernels_start();
  if (warp == 0 && elect()) shared.init(), fence_async_proxy();
  if (warp == 1 && elect()) prefetch_first_tile(parameters);
  __syncthreads();
  if constexpr (kClusterSize > 1) sync_cluster();

  if (warp < 4) {
    if (kMovesRegisters) shrink_registers<kProducerRegisters>();
    wait_for_earlier_kernels();
    if (warp < 2) {
      produce(shared, parameters, warp);
    } else if (kStreamK && warp == 2) {
      if (elect()) shared.barriers.relay_partials(parameters.attention);
    } else {
      clear_padding_rows(parameters.attention, 2, warp - 2);
      if (kClaimsTiles && warp == 2 && elect()) shared.barriers.queue.serve(parameters.attention);
    }
  } else {
    if (kMovesRegisters) grow_registers<kConsumerRegisters>();
    wait_for_earlier_kernels();
    Math math(shared, parameters, warp - 4);
    Mainloop(shared.barriers, parameters.attention, warp - 4, math).run();
  }
}

}  // namespace tilewright::kernel
