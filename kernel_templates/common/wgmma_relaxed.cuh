// The arithmetic of `relaxed`, for Rounds. It seeks no maximum: it weighs a block under the anchors
// as they are, keeps the scores, and weighs them again in the rare case that a weight is too large.
#pragma once

#include "common/anchor.cuh"
#include "common/tma_pipeline.cuh"
#include "common/wgmma_rounds.cuh"

namespace tilewright::kernel {

static_assert(!kFp16, "fp16 weights lack the range");

class RelaxedArithmetic {
 public:
  using Products = Scores;
  using Weights = Probabilities;

  DEVICE RelaxedArithmetic(Shared& shared, const AttentionParameters& p, int warp)
      : shared_(shared), p_(p), warp_(warp) {}

  DEVICE void open(const Tile&, int) {
    shared_.query_slots.full[warp_ / 4].wait(query_parity_);
    query_parity_ ^= 1;
    if constexpr (kQInRegisters) {
      const u32 strip = shared_address(&shared_.queries[warp_ / 4]) + warp_ % 4 * kStagingBytes;
#pragma unroll
      for (int step = 0; step < kChannels / 16; ++step) {
        load_matrices(queries_[step], at_step<kGroupRows>(strip + operand_offset(), step));
      }
    }
  }

  DEVICE void issue_scores(Scores& scores, int stage) const {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      const Descriptor keys = Descriptor::of(shared_.keys, stage).plus(at_step<kKeys>(0, step));
      if constexpr (kQInRegisters) {
        wgmma<false>(scores, queries_[step], keys, step > 0);
      } else {
        const Descriptor queries = Descriptor::of(shared_.queries, warp_ / 4);
        wgmma<false>(scores, queries.plus(at_step<kGroupRows>(0, step)), keys, step > 0);
      }
    }
    wgmma_commit();
  }

  template <bool kIsFirstBlock>
  DEVICE void begin(Scores& scores, Softmax&, const Tile& tile, int first_row, int block) const {
    const bool is_done_with_queries = kQInRegisters ? kIsFirstBlock : block == tile.blocks.end - 1;
    if (is_done_with_queries && lane_index() == 0) shared_.query_slots.empty[warp_ / 4].arrive();
    cap_and_mask(scores, p_, tile, first_row, block);
  }

  template <bool kIsFirstBlock>
  DEVICE void end(Scores& scores, Weights& weights, RowState& state, int) {
    constexpr float kUnit[2] = {1, 1};
    float sum[2];
    bool fits = false;
    if constexpr (!kIsFirstBlock) {
      weigh(scores, anchors_.exponents(kUnit, p_.scale), weights, sum);
      fits = __all_sync(kWholeWarp, sum[0] + sum[1] <= 1);  // NaN does not
    }
    if (!fits) [[unlikely]] {
      const Exponents exponents = anchors_.raise(scores, state.softmax, kUnit, p_.scale);
      if (kMayCut || !kIsFirstBlock) anchors_.rescale(state.output);
      weigh(scores, exponents, weights, sum);
    }
    state.softmax.sum[0] += sum[0], state.softmax.sum[1] += sum[1];
  }

  DEVICE void issue_output(Output& output, const Weights& weights, int stage) const {
    issue_wide_output(output, weights, Descriptor::of(shared_.values, stage));
  }

  DEVICE void close(RowState&) const {}

  DEVICE void store(const RowState& state, const Tile& tile, int first_row, u32 staging) const {
    store_rows(state, p_, tile, first_row, staging);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      constexpr float kLn2 = 0.69314718F;
      const int row = first_row + row_of_half(half);
      if (kLse && lane_column() == 0 && row < tile.rows_end) {
        tile.lse(p_, row) -= kAnchorExponent * kLn2;
      }
    }
  }

 private:
  // All the room is below 1, so the output overflows no sooner than the exact kernel's.
  static constexpr int kAnchorExponent = -40;

  static DEVICE void weigh(const Scores& scores, const Exponents& exponents, Weights& weights,
                           float (&sum)[2]) {
#pragma unroll
    for (int pair = 0; pair < kKeys / 4; ++pair) {
      const int half = pair % 2;
      const float low = exp2_fast(exponents.of(scores[2 * pair], half));
      const float high = exp2_fast(exponents.of(scores[2 * pair + 1], half));
      sum[half] = pair < 2 ? low + high : sum[half] + (low + high);
      weights[pair / 4][pair % 4] = narrow(low, high);
    }
  }

  Shared& shared_;
  const AttentionParameters& p_;
  const int warp_;
  u32 query_parity_ = 0;
  Operand<kChannels> queries_;
  Anchors<kAnchorExponent> anchors_;
};

}  // namespace tilewright::kernel
