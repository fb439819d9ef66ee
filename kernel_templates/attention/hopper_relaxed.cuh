// The class `relaxed` on sm_90a.
#include "common/key_mask.cuh"
#include "common/wgmma_relaxed.cuh"
#include "common/wgmma_roles.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ HopperParameters parameters) {
  take_roles<Shared, RelaxedArithmetic>(parameters);
}

}  // namespace tilewright::kernel
