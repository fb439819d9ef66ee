// A warp of the two warpgroups that add weights times values, each to one slice of the output.
#pragma once

#include "attention/sm90/wide/storage.cuh"
#include "attention/split/merge.cuh"
#include "common/ptx/wgmma.cuh"

namespace tilewright::kernel {

class WideSummer {
 public:
  DEVICE WideSummer(SharedStorage& shared, const AttentionParameters& p, int warp)
      : shared_(shared), p_(p), warp_(warp % 4), slice_(warp / 4) {}

  DEVICE void run() {
    for (PartCursor at(p_); at.has_part(); at.advance(p_)) {
      const KvBlocks blocks = WorkTile(p_, at).kv_blocks;
      Output output = {};
      for (int left = blocks.end() - blocks.begin(); is_uniformly(left > 0); --left)
        add_block(output);
      receive(output);
      release_message();
      store(output, at);
    }
  }

 private:
  // Waits for a message, and applies its factors.
  DEVICE void receive(Output& output) const {
    shared_.message.consumer_wait(message_);
    const float2 factors =
        reinterpret_cast<const float2*>(shared_.factors)[8 * warp_ + lane_index() / 4];
    if (!__any_sync(kWholeWarp, factors.x != 1 || factors.y != 1)) return;
#pragma unroll
    for (int i = 0; i < kOwnChannels / 2; ++i) output[i] *= half_of(i) == 0 ? factors.x : factors.y;
  }

  DEVICE void release_message() {
    shared_.message.consumer_release<1>(message_);
    message_.advance();
  }

  DEVICE void add_block(Output& output) {
    // ptxas fits each product into the registers that a thread starts with, so a step takes two.
    constexpr int kFirst = 128;
    const int first_panel = kFirstValuePanel + slice_ * (kOwnChannels / kPanelChannels);
    const Descriptor weights = Descriptor::of(&shared_.weights, 0);
    const Descriptor values =
        Descriptor::of(shared_.blocks, block_.stage).plus(first_panel * BlockTile::kPanelBytes);
    receive(output);
    shared_.landed[block_.stage][kPieces - 1].wait(block_.phase);
    fence_operand(output);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kTileN / 16; ++step) {
      const Descriptor left = weights.plus(at_step<kTileM>(0, step));
      const Descriptor right = values.plus(step * 16 * kPanelRowBytes);
      wgmma<kElement, true>(reinterpret_cast<Accumulator<kFirst>&>(output), left, right, true);
      wgmma<kElement, true>(
          reinterpret_cast<Accumulator<kOwnChannels - kFirst>&>(output[kFirst / 2]), left,
          right.plus(kFirst / kPanelChannels * BlockTile::kPanelBytes), true);
    }
    wgmma_commit();
    wgmma_wait<0>(output);
    Barrier& emptied = shared_.emptied[block_.stage];
    if (lane_index() < kClusterSize)
      kClusterSize > 1 ? emptied.arrive_at(lane_index()) : emptied.arrive();
    release_message();
    block_.advance();
  }

  // Shared memory has no room to stage the rows.
  DEVICE void store(const Output& output, PartCursor at) const {
    const WorkTile tile(p_, WorkTile::coord_of(p_, at));
    const int within = first_row_of_warp(tile, warp_) - tile.first_row, rows = tile.rows() - within;
    if (const int slot = at.slot(p_, tile.rows()); slot >= 0)
      return store_outputs(output, p_.split, slot + within, rows, slice_);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row_of_half(half) >= rows) continue;
      const int first = slice_ * kOwnChannels;
      char* to = tile.address(p_.out, tile.first_row + within + row_of_half(half)) +
                 2 * (first + lane_column());
#pragma unroll
      for (int i = 2 * half; i < kOwnChannels / 2; i += 4) {
        if (kSlices * kOwnChannels == kHeadDimV || first + column_of(i) < kHeadDimV)
          *reinterpret_cast<u32*>(to + 2 * column_of(i)) =
              narrow<kElement>(output[i], output[i + 1]);
      }
    }
  }

  SharedStorage& shared_;
  const AttentionParameters& p_;
  const int warp_, slice_;
  PipelineState<1> message_;
  PipelineState<kStages> block_;
};

}  // namespace tilewright::kernel
