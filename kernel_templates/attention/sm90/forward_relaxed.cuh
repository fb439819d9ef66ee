// The template `hopper_relaxed`: forward.cuh with a lazy softmax. It seeks no maximum. It weighs a
// block under the rows' references as they are, keeps the scores, and weighs them again in the rare
// case that a weight is too large.
#include "attention/lazy_softmax.cuh"
#include "attention/sm90/gemms.cuh"
#include "attention/sm90/kernel.cuh"
#include "attention/sparse/launches.cuh"

namespace tilewright::kernel {

static_assert(kElement == Half::bf16, "fp16 weights lack the range");
static_assert(kOverlap, "a tile's first block must be known as such");

class RelaxedMath : public Gemms16 {
 public:
  using Gemms16::Gemms16;

  DEVICE void open(const WorkTile& tile, RowState& state) {
    Gemms16::open(tile, state);
    lazy_ = {};
  }

  template <bool kIsFirstBlock>
  DEVICE void begin(Scores& scores, Weights& weights, Softmax&, const WorkTile& tile,
                    int position) {
    prepare(scores, tile, position);
    if constexpr (!kIsFirstBlock) {
      sums_ = {};
      await_early_steps(scores);
      // Without a branch, ptxas would wait for the whole product first.
      if (has_references_) exponentiate<0, kEarlySteps>(scores, exponents(), weights, sums_);
    }
  }

  template <bool kIsFirstBlock>
  DEVICE void end(Scores& scores, Weights& weights, RowState& state, const WorkTile& tile,
                  int position) {
    bool fits = false;
    if constexpr (!kIsFirstBlock) {
      exponentiate<kEarlySteps>(scores, exponents(), weights, sums_);
      fits = sums_.are_all_within(kLargestSum16) && has_references_;
    }
    if (!fits) [[unlikely]] {
      const Exponents raised = lazy_.raise(scores, state.softmax, {1, 1}, softmax_scale(p_));
      has_references_ = lazy_.are_usable() && !tile.is_retry();
      // Only a resumed tile has an output before its first block.
      if (!kIsFirstBlock || (kStreamK && position > 0)) lazy_.rescale(state.output);
      sums_ = {};
      exponentiate(scores, raised, weights, sums_);
    }
    sums_.add_to(state.softmax);
  }

  DEVICE void rescale_output(RowState&) const {}

 private:
  DEVICE Exponents exponents() const { return lazy_.exponents({1, 1}, softmax_scale(p_)); }

  LazySoftmax<> lazy_;
  bool has_references_;
  WeightSums sums_;
};

extern "C" __global__ __launch_bounds__(kThreads, kCtasPerSm) void attention(
    const __grid_constant__ TmaParameters parameters) {
  warp_specialized_kernel<SharedStorage, RelaxedMath>(parameters);
}

}  // namespace tilewright::kernel
