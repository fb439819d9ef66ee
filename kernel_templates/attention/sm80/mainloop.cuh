// One tile's way through its KV blocks in 16 bits, on mma.sync: Q·K, the softmax, and P·V.
#pragma once

#include "attention/sm80/fp8_cache.cuh"
#include "attention/sm80/kv_ring.cuh"

namespace tilewright::kernel {

// An ldmatrix brings this many steps of 16 channels.
constexpr int kStepsOfLoad = kFp8Cache ? 2 : 1;

DEVICE void gemm_pv(RowState (&states)[kWarpTiles], const Weights16 (&weights)[kWarpTiles],
                    u32 values, int slice = 0) {
  values += operand_offset();
  const int first_load = slice * (kOwnChannels / 16 / kStepsOfLoad);
#pragma unroll
  for (int sixteen = 0; sixteen < kTileN / 16; ++sixteen) {
    u32 loaded[4], widened[4];
#pragma unroll
    for (int step = 0; step < kOwnChannels / 16; ++step) {
      if (!has_channel(slice, 16 * step)) break;
      if (step % kStepsOfLoad == 0) {
        load_transposed_matrices(loaded,
                                 at_step<kTileN>(values, u32(first_load + step / kStepsOfLoad)) +
                                     sixteen * 16 * kPanelRowBytes);
      }
      if (kFp8Cache) widen_values(widened, loaded, step % 2);
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) {
        mma<kElement>(states[i].output + 8 * step, weights[i][sixteen],
                      kFp8Cache ? widened : loaded);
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

  DEVICE void copy_keys(u32 to, int position) const { copy_rows<kStoredQk>(to, p_.k, position); }
  DEVICE void copy_values(u32 to, int position) const { copy_rows<kStoredV>(to, p_.v, position); }

  DEVICE void attend(RowState (&states)[kWarpTiles]) {
    const float key_scale = kFp8Cache ? p_.k_scale.of(tile_.kv_head) : 1;
    Operand<kHeadDimQkPadded> queries[kWarpTiles];
    if (kQInRegisters && !tile_.kv_blocks.empty()) {
      wait_for_copies<kSlots - 2>();
      __syncthreads();
#pragma unroll
      for (int step = 0; step < kHeadDimQkPadded / 16; ++step) load_queries(queries, step);
    }
    for (int position = tile_.kv_blocks.begin(); position < tile_.kv_blocks.end(); ++position) {
      Scores scores[kWarpTiles] = {};
      const u32 keys = slot_address(next_slot(position, 0));
      gemm_qk(scores, queries, keys);
      const u32 values = kSharedKv ? keys : slot_address(next_slot(position, 1));
      Weights16 weights[kWarpTiles];
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) {
        RowState& state = states[i];
        if constexpr (kFp8Cache) {
#pragma unroll
          for (float& score : scores[i]) score *= key_scale;
        }
        scorers_[i].prepare(scores[i], p_, tile_, first_row(i), position);
        state.softmax.begin(scores[i], softmax_scale(p_));
        if (state.softmax.rose()) state.softmax.rescale(state.output);
      }
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) {
        states[i].softmax.end(scores[i], weights[i], softmax_scale(p_));
        scorers_[i].drop(weights[i], p_, tile_, position);
      }
      gemm_pv(states, weights, values, slice());
    }
    if constexpr (kFp8Cache) {
#pragma unroll
      for (RowState& state : states) finish_fp8_output(state.output, p_.v_scale.of(tile_.kv_head));
    }
  }

  DEVICE void store(const RowState (&states)[kWarpTiles]) const {
    if (kSlices > 1) __syncthreads();  // the other slice may still read these queries
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      const u32 staging = query_address(i) + slice() * kTileM * kPanelRowBytes;
      store_rows(states[i], p_, tile_, first_row(i), staging, slice());
    }
  }

  using KvRing::slice;

 private:
  using Stream = MaskStream<kLoadsOfBlock>;  // the ring commits each load

  DEVICE void load_queries(Operand<kHeadDimQkPadded> (&queries)[kWarpTiles], int step) const {
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      if constexpr (kFp8Cache) {
        load_queries_for_fp8(queries[i][step], query_address(i), step);
      } else {
        load_matrices(queries[i][step], at_step<kTileM>(query_address(0) + operand_offset(), step) +
                                            i * kStagingBytes);
      }
    }
  }

  DEVICE void gemm_qk(Scores (&scores)[kWarpTiles],
                      Operand<kHeadDimQkPadded> (&queries)[kWarpTiles], u32 keys) const {
    const int lane = lane_index();
    keys += swizzled(lane % 8 + lane / 16 * 8, lane / 8 % 2);
    u32 loaded[kTileN / 16][4], widened[4];
#pragma unroll
    for (int step = 0; step < kHeadDimQkPadded / 16; ++step) {
      if (!kQInRegisters) load_queries(queries, step);
#pragma unroll
      for (int sixteen = 0; sixteen < kTileN / 16; ++sixteen) {
        if (step % kStepsOfLoad == 0) {
          load_matrices(loaded[sixteen],
                        at_step<kTileN>(keys, step / kStepsOfLoad) + sixteen * 16 * kPanelRowBytes);
        }
        if (kFp8Cache) widen_keys(widened, loaded[sixteen], step % 2);
#pragma unroll
        for (int i = 0; i < kWarpTiles; ++i) {
          mma<kElement>(scores[i] + 8 * sixteen, queries[i][step],
                        kFp8Cache ? widened : loaded[sixteen]);
        }
      }
    }
  }

  Scorer<Stream> scorers_[kWarpTiles];
};

}  // namespace tilewright::kernel
