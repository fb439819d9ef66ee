// The template `hopper`: exact attention for sm_90a, after FlashAttention-3.
//
// A persistent CTA works through tiles of kTileM rows. Its warps are specialised:
//
//   warp 0         loads KV blocks by TMA into a ring of kStages            producer.cuh
//   warp 1         loads each tile's queries                                producer.cuh
//   warp 2         passes stream-K partials between CTAs                    barriers.cuh
//                  or, under a mask, claims the CTA's next tile             tile_queue.cuh
//   warps 4 and on consume, in warpgroups of 64 rows                        mainloop.cuh
//
// For each KV block, a consumer warpgroup computes
//
//   S = Q K^T                                  on wgmma                     gemms.cuh
//   S = mask(variants(S))                                                   ../scores.cuh
//   m' = max(m, S);  P = exp(S - m')           the online softmax           ../softmax.cuh
//   O = O exp(m - m') + P V                    on wgmma                     gemms.cuh
//
// and after the last, it divides O by the sum of P and writes it (../epilogue.cuh). The softmax
// hides behind products in two ways: the warpgroups take turns on the tensor cores (ping-pong), and
// each issues its next Q K^T together with its last P V.
//
// kernel.cuh gives the warps their roles, and ../scheduler.cuh gives the CTAs their tiles. The
// constants are in ../config.cuh. This file holds what sets `hopper` apart from the two less exact
// kernels beside it: its softmax.
#include "attention/sm90/gemms.cuh"
#include "attention/sm90/kernel.cuh"
#include "attention/sparse/launches.cuh"

namespace tilewright::kernel {

// Mainloop calls these for each block. While begin() runs, the block before still adds to the
// output.
class ExactMath : public Gemms16 {
 public:
  using Gemms16::Gemms16;

  template <bool kIsFirstBlock>
  DEVICE void begin(Scores& scores, Weights&, Softmax& softmax, const WorkTile& tile,
                    int position) {
    prepare(scores, tile, position);
    softmax.begin<kIsFirstBlock>(scores, softmax_scale(p_));
  }

  template <bool kIsFirstBlock>
  DEVICE void end(Scores& scores, Weights& weights, RowState& state, const WorkTile& tile,
                  int position) {
    // A fresh output is all zeros. Without overlap, rescaling hides among the exponentials if it
    // has no branch.
    must_rescale_ = kIsFirstBlock ? kStreamK : !kOverlap || state.softmax.rose();
    state.softmax.end(scores, weights, softmax_scale(p_));
    drop(weights, tile, position);
  }

  DEVICE void rescale_output(RowState& state) const {
    if (must_rescale_) state.softmax.rescale(state.output);
  }

 private:
  bool must_rescale_;
};

extern "C" __global__ __launch_bounds__(kThreads, kCtasPerSm) void attention(
    const __grid_constant__ TmaParameters parameters) {
  warp_specialized_kernel<SharedStorage, ExactMath>(parameters);
}

}  // namespace tilewright::kernel
