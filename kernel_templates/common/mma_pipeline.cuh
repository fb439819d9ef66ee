// The main loop of the portable and decode kernels.
#pragma once

#include "common/mma_ring.cuh"

namespace tilewright::kernel {

class MmaPipeline : public MmaRing<MmaPipeline> {
 public:
  // Starts the copies, so shared memory must be free.
  DEVICE MmaPipeline(Shared& shared, const AttentionParameters& p, const Tile& tile)
      : MmaRing(shared, p, tile) {
    if (tile.blocks.empty()) return;
    copy_tile<kRows>(shared_address(&shared.queries), {0, tile.rows_end - tile.first_row},
                     [&](int pass, bool) {
                       return tile.address(p.q, tile.first_row + copied_row() + pass * kRowsAPass);
                     });
    start_copies();
  }

  DEVICE void copy_keys(u32 to, int block) const { copy_rows(to, p_.k, block); }
  DEVICE void copy_values(u32 to, int block) const { copy_rows(to, p_.v, block); }

  DEVICE void attend(RowState (&states)[kStrips]) {
    Operand<kChannels> queries[kStrips];
    if (kQInRegisters && !tile_.blocks.empty()) {
      wait_for_copies<kSlots - 2>();
      __syncthreads();
#pragma unroll
      for (int step = 0; step < kChannels / 16; ++step) load_queries(queries, step);
    }
    for (int block = tile_.blocks.begin; block < tile_.blocks.end; ++block) {
      Scores scores[kStrips] = {};
      multiply_keys(scores, queries, slot_address(next_slot(block, 0)));
      const u32 values = slot_address(next_slot(block, 1));
      Probabilities probabilities[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        RowState& state = states[strip];
        cap_and_mask(scores[strip], p_, tile_, first_row(strip), block);
        state.softmax.begin(scores[strip], p_.scale);
        if (state.softmax.rose()) state.softmax.rescale(state.output);
      }
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        states[strip].softmax.end(scores[strip], probabilities[strip], p_.scale);
      }
      multiply_values(states, probabilities, values);
    }
  }

  DEVICE void store(const RowState (&states)[kStrips]) const {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      store_rows(states[strip], p_, tile_, first_row(strip), query_address(strip));
    }
  }

 private:
  DEVICE void load_queries(Operand<kChannels> (&queries)[kStrips], int step) const {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      load_matrices(
          queries[strip][step],
          at_step<kRows>(query_address(0) + operand_offset(), step) + strip * kStagingBytes);
    }
  }

  DEVICE void multiply_keys(Scores (&scores)[kStrips], Operand<kChannels> (&queries)[kStrips],
                            u32 keys) const {
    const int lane = lane_index();
    keys += swizzled(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      if (!kQInRegisters) load_queries(queries, step);
#pragma unroll
      for (int sixteen = 0; sixteen < kKeys / 16; ++sixteen) {
        u32 operand[4];
        load_matrices(operand, at_step<kKeys>(keys, step) + sixteen * 16 * kPanelRowBytes);
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          mma(scores[strip] + 8 * sixteen, queries[strip][step], operand);
        }
      }
    }
  }
};

}  // namespace tilewright::kernel
