// A warp of the warpgroup that computes Q·K and the softmax, and sends the weights on.
#pragma once

#include "attention/sm90/wide/storage.cuh"
#include "attention/split/merge.cuh"
#include "common/ptx/wgmma.cuh"

namespace tilewright::kernel {

class WideScorer {
 public:
  DEVICE WideScorer(SharedStorage& shared, const AttentionParameters& p, int warp)
      : shared_(shared),
        p_(p),
        warp_(warp),
        scorer_(Stream(shared_address(&shared + 1) + warp * kSlabBytes)) {}

  DEVICE void run() {
    for (PartCursor at(p_); at.has_part(); at.advance(p_)) {
      const WorkTile tile(p_, at);
      Softmax softmax;
      if (!tile.kv_blocks.empty()) attend(tile, softmax);
      finish(tile, softmax, at.slot(p_, tile.rows()));
    }
  }

 private:
  using Stream = MaskStream<0>;
  using HeldQueries = u32[max(kHeldSteps, 1)][4];

  DEVICE int first_row(const WorkTile& tile) const { return first_row_of_warp(tile, warp_); }

  DEVICE void attend(const WorkTile& tile, Softmax& softmax) {
    scorer_.open(p_, tile, first_row(tile));
    shared_.query_slot.consumer_wait(queries_at_);
    HeldQueries held;
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step)
      load_matrices(held[step],
                    at_step<kTileM>(own_rows(&shared_.queries) + operand_offset(), step));

    for (int position = tile.kv_blocks.begin(); position < tile.kv_blocks.end(); ++position) {
      Scores scores;
      multiply(scores, held, position != tile.kv_blocks.begin());
      if (position == tile.kv_blocks.end() - 1) shared_.query_slot.consumer_release<1>(queries_at_);
      Weights16 weights;
      scorer_.prepare(scores, p_, tile, first_row(tile), position);
      softmax.begin(scores, softmax_scale(p_));
      softmax.end(scores, weights, softmax_scale(p_));
      scorer_.drop(weights, p_, tile, position);
      send({softmax.rescale_factor(0), softmax.rescale_factor(1)}, [&] {
#pragma unroll
        for (int step = 0; step < kTileN / 16; ++step)
          store_operand(own_rows(&shared_.weights), step, weights[step]);
        fence_async_proxy();
      });
      block_.advance();
    }
    let_late_product_start();
    queries_at_.advance();
  }

  DEVICE void let_late_product_start() const {
    if (kDefers && lane_index() == 0) shared_.next_scored.arrive();
  }

  DEVICE u32 own_rows(const void* tile) const {
    return shared_address(tile) + warp_ * kStagingBytes;
  }

  // Piece by piece, as they land. The last few steps hide the start of a deferred product.
  DEVICE void multiply(Scores& scores, const HeldQueries& held, bool follows_block) const {
    constexpr int kSteps = kHeadDimQkPadded / 16, kLastSteps = 4;
    const Descriptor queries = Descriptor::of(&shared_.queries, 0);
    const Descriptor keys = Descriptor::of(shared_.blocks, block_.stage);
    int done = 0;
#pragma unroll
    for (int piece = 0; piece < (kSharedKv ? kPieces : 1); ++piece) {
      if (panels_of(piece) == 0) continue;
      shared_.pieces[piece].consumer_wait(block_);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (piece_of(16 * step / kPanelChannels) != piece) continue;
        const bool adds = done > 0;
        const Descriptor these_keys = keys.plus(at_step<kTileN>(0, step));
        if (step < kHeldSteps) {
          wgmma<kElement, false>(scores, held[min(step, max(kHeldSteps - 1, 0))], these_keys, adds);
        } else {
          wgmma<kElement, false>(scores, queries.plus(at_step<kTileM>(0, step)), these_keys, adds);
        }
        if (++done == kSteps - kLastSteps && kDefers) wgmma_commit();
      }
    }
    wgmma_commit();
    // This wait must not name the scores, which the last steps still write.
    if (kDefers && follows_block) wgmma_wait<1>(done), let_late_product_start();
    wgmma_wait<0>(scores);
    if (panels_of(kOnlyKeys) > 0) shared_.pieces[kOnlyKeys].consumer_release<kClusterSize>(block_);
  }

  DEVICE void finish(const WorkTile& tile, const Softmax& softmax, int slot) {
    float factors[2] = {1, 1};
    if (slot >= 0) {
      const int within = first_row(tile) - tile.first_row;
      store_statistics(softmax, p_.split, slot + within, tile.rows() - within);
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = first_row(tile) + row_of_half(half);
        const RowResult result =
            finish_row(softmax.row_max[half], softmax.row_sum(half), p_, tile, row);
        factors[half] = result.factor;
        if (kLse && lane_column() == 0 && row < tile.rows_end) tile.lse(p_, row) = result.lse;
      }
    }
    send(factors, [] {});
  }

  template <class StoreWeights>
  DEVICE void send(const float (&factors)[2], StoreWeights store_weights) {
    shared_.message.empty[0].wait(message_phase_);
    message_phase_ ^= 1;
    if (lane_column() == 0)
      reinterpret_cast<float2*>(shared_.factors)[8 * warp_ + lane_index() / 4] = {factors[0],
                                                                                  factors[1]};
    store_weights();
    __syncwarp();
    if (lane_index() == 0) shared_.message.full[0].arrive();
  }

  SharedStorage& shared_;
  const AttentionParameters& p_;
  const int warp_;
  Scorer<Stream> scorer_;
  PipelineState<1> queries_at_;
  PipelineState<kStages> block_;
  u32 message_phase_ = 1;
};

}  // namespace tilewright::kernel
