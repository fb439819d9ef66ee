// The classes `int8` and `int8_fp8` on sm_90a.
#include "common/key_mask.cuh"
#include "common/quantize.cuh"
#include "common/wgmma_quantized.cuh"
#include "common/wgmma_roles.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ QuantizedParameters parameters) {
  take_roles<Shared, QuantizedArithmetic>(parameters);
}

}  // namespace tilewright::kernel
