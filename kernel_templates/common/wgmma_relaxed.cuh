// The arithmetic of `relaxed`, for Rounds. It seeks no maximum: it weighs a block under the anchors
// as they are, keeps the scores, and weighs them again in the rare case that a weight is too large.
#pragma once

#include "common/anchor.cuh"
#include "common/wgmma_16bit.cuh"

namespace tilewright::kernel {

static_assert(!kFp16, "fp16 weights lack the range");
static_assert(kOverlap, "a tile's first block must be known as such");

class RelaxedArithmetic : public Products16 {
 public:
  using Products16::Products16;

  DEVICE void open(const Tile& tile, RowState& state) {
    Products16::open(tile, state);
    anchors_ = {};
  }

  template <bool kIsFirstBlock>
  DEVICE void begin(Scores& scores, Weights& weights, Softmax&, const Tile& tile, int block) {
    cap_and_mask(scores, p_, tile, first_row(tile), block);
    if constexpr (!kIsFirstBlock) {
      sums_ = {};
      await_early_steps(scores);
      // Without a branch, ptxas would wait for the whole product first.
      if (is_anchored_) exponentiate<0, kEarlySteps>(scores, exponents(), weights, sums_);
    }
  }

  template <bool kIsFirstBlock>
  DEVICE void end(Scores& scores, Weights& weights, RowState& state, const Tile& tile, int block) {
    bool fits = false;
    if constexpr (!kIsFirstBlock) {
      exponentiate<kEarlySteps>(scores, exponents(), weights, sums_);
      fits = sums_.are_all_within(kLargestSum16) && is_anchored_;
    }
    if (!fits) [[unlikely]] {
      const Exponents raised = anchors_.raise(scores, state.softmax, {1, 1}, p_.scale);
      is_anchored_ = anchors_.are_usable() && !tile.is_redone();
      // Only a resumed tile has an output before its first block.
      if (!kIsFirstBlock || (kMayCut && block > 0)) anchors_.rescale(state.output);
      sums_ = {};
      exponentiate(scores, raised, weights, sums_);
    }
    sums_.add_to(state.softmax);
  }

  DEVICE void settle(RowState&) const {}

 private:
  DEVICE Exponents exponents() const { return anchors_.exponents({1, 1}, p_.scale); }

  Anchors<> anchors_;
  bool is_anchored_;
  WeightSums sums_;
};

}  // namespace tilewright::kernel
