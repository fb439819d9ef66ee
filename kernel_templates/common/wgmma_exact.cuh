// The arithmetic of `exact`, for Rounds.
#pragma once

#include "common/wgmma_16bit.cuh"

namespace tilewright::kernel {

class ExactArithmetic : public Products16 {
 public:
  using Products16::Products16;

  template <bool kIsFirstBlock>
  DEVICE void begin(Scores& scores, Weights&, Softmax& softmax, const Tile& tile, int block) const {
    cap_and_mask(scores, p_, tile, first_row(tile), block);
    softmax.begin<kIsFirstBlock>(scores, p_.scale);
  }

  template <bool kIsFirstBlock>
  DEVICE void end(Scores& scores, Weights& weights, RowState& state, const Tile&, int) {
    // A fresh output is all zeros. Without overlap, rescaling hides among the exponentials if it
    // has no branch.
    must_rescale_ = kIsFirstBlock ? kMayCut : !kOverlap || state.softmax.rose();
    state.softmax.end(scores, weights, p_.scale);
  }

  DEVICE void settle(RowState& state) const {
    if (must_rescale_) state.softmax.rescale(state.output);
  }

 private:
  bool must_rescale_;
};

}  // namespace tilewright::kernel
