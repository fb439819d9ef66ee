// The classes `int8` and `int8_fp8` on sm_90a. One warp streams blocks of codes, and kGroups
// warpgroups each take 64 rows through wgmma.
#include "common/key_mask.cuh"
#include "common/quantize.cuh"
#include "common/wgmma_quantized.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ QuantizedParameters parameters) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = warp_index();
  let_later_kernels_start();
  if (warp == 0 && elect()) shared.init_barriers();
  __syncthreads();

  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
    wait_for_earlier_kernels();
    if (warp == 0) {
      load_keys_and_values(shared, parameters);
    } else if (kMayCut && warp == 1) {
      if (elect()) relay_handovers(shared, parameters.attention);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
    wait_for_earlier_kernels();
    QuantizedArithmetic<kFp8> arithmetic(shared, parameters);
    Rounds(shared, parameters.attention, warp - 4, arithmetic).run();
  }
}

}  // namespace tilewright::kernel
