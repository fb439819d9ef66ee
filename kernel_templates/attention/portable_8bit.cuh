// The class `int8` from sm_80 on, and `int8_fp8` from sm_89 on.
#include "common/handover.cuh"
#include "common/key_mask.cuh"
#include "common/mma_quantized.cuh"
#include "common/quantize.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, kBlocksAnSm) void attention(
    const __grid_constant__ QuantizedParameters parameters) {
  extern __shared__ __align__(1024) char memory[];
  let_later_kernels_start();
  wait_for_earlier_kernels();

  const AttentionParameters& p = parameters.attention;
  Piece piece;
  for (int turn = 0; p.schedule.find<kMayCut>(blockIdx.x, turn, piece); ++turn) {
    const Tile tile(p, piece, kRows);
    QuantizedPipeline pipeline(*reinterpret_cast<Shared*>(memory), parameters, tile);
    RowState states[kStrips];
    if (kMayCut && piece.resumes()) {
      const Handover handover{p.handover, int(blockIdx.x) - 1};
      if (threadIdx.x == 0) handover.await();
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kStrips; ++i) handover.restore(states[i], pipeline.strip_index(i));
    }
    pipeline.attend(states);
    if (kMayCut && piece.hands_over()) {
      const Handover handover{p.handover, int(blockIdx.x)};
#pragma unroll
      for (int i = 0; i < kStrips; ++i) handover.save(states[i], pipeline.strip_index(i));
      __syncthreads();
      if (threadIdx.x == 0) handover.announce();
    } else {
      pipeline.store(states);
      __syncthreads();
    }
  }
}

}  // namespace tilewright::kernel
