// The class `int8` from sm_80 on, and `int8_fp8` from sm_89 on.
#include "common/key_mask.cuh"
#include "common/mma_quantized.cuh"
#include "common/mma_worker.cuh"
#include "common/quantize.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, kBlocksAnSm) void attention(
    const __grid_constant__ QuantizedParameters parameters) {
  attend_pieces<QuantizedPipeline>(parameters, parameters.attention);
}

}  // namespace tilewright::kernel
