// Attention for sm_90a.
#include "common/key_mask.cuh"
#include "common/wgmma_exact.cuh"
#include "common/wgmma_roles.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ HopperParameters parameters) {
  take_roles<Shared, ExactArithmetic>(parameters);
}

}  // namespace tilewright::kernel
