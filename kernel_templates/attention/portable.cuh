// Attention for sm_80 and everything later.
#include "common/key_mask.cuh"
#include "common/mma_pipeline.cuh"
#include "common/mma_worker.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, kBlocksAnSm) void attention(
    const __grid_constant__ AttentionParameters p) {
  attend_pieces<MmaPipeline>(p, p);
}

}  // namespace tilewright::kernel
