// One tile's way through its KV blocks in 16 bits, on mma.sync: Q·K, the softmax, and P·V.
#pragma once

#include "attention/sm80/kv_ring.cuh"
#include "common/ptx/mma.cuh"

namespace tilewright::kernel {

DEVICE void gemm_pv(RowState (&states)[kWarpTiles], const Weights16 (&weights)[kWarpTiles],
                    u32 values) {
  values += operand_offset();
#pragma unroll
  for (int sixteen = 0; sixteen < kTileN / 16; ++sixteen) {
#pragma unroll
    for (int step = 0; step < kHeadDimVPadded / 16; ++step) {
      u32 operand[4];
      load_transposed_matrices(operand,
                               at_step<kTileN>(values, step) + sixteen * 16 * kPanelRowBytes);
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) {
        mma<kElement>(states[i].output + 8 * step, weights[i][sixteen], operand);
      }
    }
  }
}

class Mainloop16 : public KvRing<Mainloop16> {
 public:
  // Starts the copies, so shared memory must be free.
  DEVICE Mainloop16(SharedStorage& shared, const AttentionParameters& p, const WorkTile& tile)
      : KvRing(shared, p, tile) {
    if (tile.kv_blocks.empty()) return;
    Copy::copy<kTileM, kHeadDimQk>(
        shared_address(&shared.queries), {0, tile.rows_end - tile.first_row}, [&](int pass, bool) {
          return tile.address(p.q, tile.first_row + Copy::row() + pass * Copy::kRowsPerPass);
        });
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      scorers_[i] = Scorer(Stream(slab_address(i)));
      scorers_[i].open(p, tile, first_row(i));
    }
    start_copies();
  }

  DEVICE void copy_keys(u32 to, int position) const { copy_rows<kHeadDimQk>(to, p_.k, position); }
  DEVICE void copy_values(u32 to, int position) const { copy_rows<kHeadDimV>(to, p_.v, position); }

  DEVICE void attend(RowState (&states)[kWarpTiles]) {
    Operand<kHeadDimQkPadded> queries[kWarpTiles];
    if (kQInRegisters && !tile_.kv_blocks.empty()) {
      wait_for_copies<kSlots - 2>();
      __syncthreads();
#pragma unroll
      for (int step = 0; step < kHeadDimQkPadded / 16; ++step) load_queries(queries, step);
    }
    for (int position = tile_.kv_blocks.begin(); position < tile_.kv_blocks.end(); ++position) {
      Scores scores[kWarpTiles] = {};
      gemm_qk(scores, queries, slot_address(next_slot(position, 0)));
      const u32 values = slot_address(next_slot(position, 1));
      Weights16 weights[kWarpTiles];
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) {
        RowState& state = states[i];
        scorers_[i].prepare(scores[i], p_, tile_, first_row(i), position);
        state.softmax.begin(scores[i], softmax_scale(p_));
        if (state.softmax.rose()) state.softmax.rescale(state.output);
      }
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) {
        states[i].softmax.end(scores[i], weights[i], softmax_scale(p_));
        scorers_[i].drop(weights[i], p_, tile_, position);
      }
      gemm_pv(states, weights, values);
    }
  }

  DEVICE void store(const RowState (&states)[kWarpTiles]) const {
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      store_rows(states[i], p_, tile_, first_row(i), query_address(i));
    }
  }

 private:
  using Stream = MaskStream<2>;  // the ring commits a block's keys, and its values

  DEVICE void load_queries(Operand<kHeadDimQkPadded> (&queries)[kWarpTiles], int step) const {
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      load_matrices(queries[i][step],
                    at_step<kTileM>(query_address(0) + operand_offset(), step) + i * kStagingBytes);
    }
  }

  DEVICE void gemm_qk(Scores (&scores)[kWarpTiles],
                      Operand<kHeadDimQkPadded> (&queries)[kWarpTiles], u32 keys) const {
    const int lane = lane_index();
    keys += swizzled(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
    for (int step = 0; step < kHeadDimQkPadded / 16; ++step) {
      if (!kQInRegisters) load_queries(queries, step);
#pragma unroll
      for (int sixteen = 0; sixteen < kTileN / 16; ++sixteen) {
        u32 operand[4];
        load_matrices(operand, at_step<kTileN>(keys, step) + sixteen * 16 * kPanelRowBytes);
#pragma unroll
        for (int i = 0; i < kWarpTiles; ++i) {
          mma<kElement>(scores[i] + 8 * sixteen, queries[i][step], operand);
        }
      }
    }
  }

  Scorer<Stream> scorers_[kWarpTiles];
};

}  // namespace tilewright::kernel
