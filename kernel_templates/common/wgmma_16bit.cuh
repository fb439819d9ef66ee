// The two products in 16 bits, for Rounds. A derived class adds the softmax between them.
#pragma once

#include "common/tma_pipeline.cuh"
#include "common/wgmma_rounds.cuh"

namespace tilewright::kernel {

class Products16 {
 public:
  using Products = Scores;
  using Weights = Probabilities;

  DEVICE Products16(Shared& shared, const HopperParameters& parameters, int warp)
      : p_(parameters.attention), shared_(shared), warp_(warp), group_(warp / 4) {}

  DEVICE void open(const Tile&, RowState&) {
    shared_.query_slots.full[group_].wait(query_parity_);
    query_parity_ ^= 1;
    if constexpr (kQInRegisters) {
      const u32 address = shared_address(&shared_.queries[group_]) +
                          warp_ % 4 * 16 * kPanelRowBytes + operand_offset();
#pragma unroll
      for (int step = 0; step < kChannels / 16; ++step) {
        load_matrices(queries_[step], at_step<kGroupRows>(address, step));
      }
    }
  }

  DEVICE void release_queries() const {
    if (lane_index() == 0) shared_.query_slots.empty[group_].arrive();
  }

  DEVICE void issue_scores(Scores& scores, int stage) const {
    const Descriptor queries = Descriptor::of(shared_.queries, group_);
    const Descriptor keys = Descriptor::of(shared_.keys, stage);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      const Descriptor these_keys = keys.plus(at_step<kKeys>(0, step));
      if constexpr (kQInRegisters) {
        wgmma<false>(scores, queries_[step], these_keys, step > 0);
      } else {
        wgmma<false>(scores, queries.plus(at_step<kGroupRows>(0, step)), these_keys, step > 0);
      }
    }
    wgmma_commit();
  }

  DEVICE void issue_output(Output& output, const Weights& weights, int stage) const {
    issue_output16(output, weights, Descriptor::of(shared_.values, stage));
  }

  DEVICE void close(RowState&) const {}

  DEVICE bool store(const RowState& state, const Tile& tile) const {
    return store_rows(state, p_, tile, first_row(tile), shared_address(shared_.staging[warp_]));
  }

 protected:
  DEVICE int first_row(const Tile& tile) const { return first_row_of_warp(tile, warp_); }

  const AttentionParameters& p_;

 private:
  Shared& shared_;
  const int warp_, group_;
  u32 query_parity_ = 0;
  Operand<kChannels> queries_;
};

}  // namespace tilewright::kernel
