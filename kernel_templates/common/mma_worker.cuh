// A block of a portable kernel works through its pieces of tiles.
#pragma once

#include "common/handover.cuh"
#include "common/mma_ring.cuh"

namespace tilewright::kernel {

template <class Pipeline, class Parameters>
DEVICE void attend_pieces(const Parameters& parameters, const AttentionParameters& p) {
  extern __shared__ __align__(1024) char memory[];
  let_later_kernels_start();
  wait_for_earlier_kernels();
  clear_padding_rows(p, kThreads / 32, warp_index());

  Piece piece;
  bool must_redo = false;
  for (int turn = 0; p.schedule.find<kMayCut>(blockIdx.x, turn, piece); turn += !must_redo) {
    if (must_redo) piece.redo();
    const Tile tile(p, piece, kRows);
    Pipeline pipeline(*reinterpret_cast<Shared*>(memory), parameters, tile);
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
    } else if constexpr (kMayRedo) {
      must_redo = __syncthreads_or(pipeline.store(states)) && !must_redo;
    } else {
      pipeline.store(states);
      __syncthreads();
    }
  }
}

}  // namespace tilewright::kernel
