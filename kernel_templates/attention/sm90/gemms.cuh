// Q·K and P·V in 16 bits, for Mainloop. A derived class adds the softmax between them.
#pragma once

#include "attention/sm90/mainloop.cuh"
#include "attention/sm90/mask_boxes.cuh"
#include "attention/sm90/producer.cuh"

namespace tilewright::kernel {

class Gemms16 {
 public:
  using RawScores = Scores;
  using Weights = Weights16;

  DEVICE Gemms16(SharedStorage& shared, const TmaParameters& parameters, int warp)
      : p_(parameters.attention),
        shared_(shared),
        warp_(warp),
        warpgroup_(warp / 4),
        scorer_({parameters, shared_address(&shared + 1) + warp * kSlabBytes,
                 shared.masks_landed[warp]}) {}

  DEVICE void open(const WorkTile& tile, RowState&) {
    scorer_.open(p_, tile, first_row(tile));
    shared_.query_slots.full[warpgroup_].wait(query_phase_);
    query_phase_ ^= 1;
    if constexpr (kQInRegisters) {
      const u32 address = shared_address(&shared_.queries[warpgroup_]) +
                          warp_ % 4 * 16 * kPanelRowBytes + operand_offset();
#pragma unroll
      for (int step = 0; step < kHeadDimQkPadded / 16; ++step) {
        load_matrices(queries_[step], at_step<kWarpgroupRows>(address, step));
      }
    }
  }

  DEVICE void release_queries() const {
    if (lane_index() == 0) shared_.query_slots.empty[warpgroup_].arrive();
  }

  DEVICE void preset(Scores&) const {}

  DEVICE void issue_qk(Scores& scores, int stage) const {
    const Descriptor queries = Descriptor::of(shared_.queries, warpgroup_);
    const Descriptor keys = Descriptor::of(shared_.keys, stage);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kHeadDimQkPadded / 16; ++step) {
      const Descriptor these_keys = keys.plus(at_step<kTileN>(0, step));
      if constexpr (kQInRegisters) {
        wgmma<kElement, false>(scores, queries_[step], these_keys, step > 0);
      } else {
        wgmma<kElement, false>(scores, queries.plus(at_step<kWarpgroupRows>(0, step)), these_keys,
                               step > 0);
      }
    }
    wgmma_commit();
  }

  DEVICE void issue_pv(Output& output, const Weights& weights, int stage) const {
    issue_pv16(output, weights, Descriptor::of(shared_.values, stage));
  }

  DEVICE void close(RowState&) const {}

  DEVICE bool store(const RowState& state, const WorkTile& tile) const {
    return store_rows(state, p_, tile, first_row(tile), shared_address(shared_.staging[warp_]));
  }

 protected:
  DEVICE void prepare(Scores& scores, const WorkTile& tile, int position) {
    scorer_.prepare(scores, p_, tile, first_row(tile), position);
  }

  DEVICE void drop(Weights& weights, const WorkTile& tile, int position) const {
    scorer_.drop(weights, p_, tile, position);
  }

  const AttentionParameters& p_;

 private:
  DEVICE int first_row(const WorkTile& tile) const { return first_row_of_warp(tile, warp_); }

  SharedStorage& shared_;
  const int warp_, warpgroup_;
  u32 query_phase_ = 0;
  Operand<kHeadDimQkPadded> queries_;
  Scorer<MaskBoxes> scorer_;
};

}  // namespace tilewright::kernel
