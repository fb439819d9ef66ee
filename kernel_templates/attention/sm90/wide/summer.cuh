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
      store(output, at);
      release_message();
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

  template <int kChannels>
  DEVICE void multiply(Accumulator<kChannels>& sums, int first_panel) const {
    const int panel = kFirstValuePanel + slice_ * kSlicePanels + first_panel;
    const Descriptor weights = Descriptor::of(&shared_.weights, 0);
    const Descriptor values =
        Descriptor::of(shared_.blocks, block_.stage).plus(panel * BlockTile::kPanelBytes);
#pragma unroll
    for (int step = 0; step < kTileN / 16; ++step) {
      wgmma<kElement, true>(sums, weights.plus(at_step<kTileM>(0, step)),
                            values.plus(step * 16 * kPanelRowBytes), true);
    }
    wgmma_commit();
  }

  // Even without the pieces, a slice would take two products: ptxas fits each into the registers
  // that a thread starts with.
  DEVICE void add_block(Output& output) {
    constexpr int kEarly = kEarlyPanels * kPanelChannels, kLate = kOwnChannels - kEarly;
    auto& early = reinterpret_cast<Accumulator<kEarly>&>(output);
    auto& late = reinterpret_cast<Accumulator<kLate>&>(output[kEarly / 2]);
    receive(output);
    shared_.pieces[kEarlyValues].consumer_wait(block_);
    shared_.pieces[kLateValues].consumer_wait(block_);
    fence_operand(output);
    wgmma_fence();
    multiply<kEarly>(early, 0);
    if (!kDefers) multiply<kLate>(late, kEarlyPanels);
    wgmma_wait<kDefers ? 0 : 1>(early);
    shared_.pieces[kEarlyValues].consumer_release<kClusterSize>(block_);
    if (kDefers) {
      shared_.next_scored.wait(scored_phase_);
      scored_phase_ ^= 1;
      wgmma_fence();
      multiply<kLate>(late, kEarlyPanels);
    }
    wgmma_wait<0>(late);
    shared_.pieces[kLateValues].consumer_release<kClusterSize>(block_);
    release_message();
    block_.advance();
  }

  DEVICE void store(const Output& output, PartCursor at) const {
    const WorkTile tile(p_, WorkTile::coord_of(p_, at));
    const int within = first_row_of_warp(tile, warp_) - tile.first_row, rows = tile.rows() - within;
    if (const int slot = at.slot(p_, tile.rows()); slot >= 0)
      return store_outputs(output, p_.split, slot + within, rows, slice_);
    store_whole(output, tile, first_row_of_warp(tile, warp_));
  }

  // Stores of half a sector would take a tenth of a decode's time. So 32 channels at a time pass
  // through shared memory, where the two slices' warps share each row.
  DEVICE void store_whole(const Output& output, const WorkTile& tile, int first_row) const {
    const u32 staging = shared_address(&shared_.weights) + warp_ * kStagingBytes;
    const int chunk = lane_index() % 4, own_channel = slice_ * kOwnChannels + 8 * chunk;
    char* const rows[2] = {tile.address(p_.out, first_row + row_of_half(0)),
                           tile.address(p_.out, first_row + row_of_half(1))};
#pragma unroll
    for (int first = 0; first < kOwnChannels; first += 32) {
      Operand<32> pairs;
      narrow<kElement>(reinterpret_cast<const Accumulator<32>&>(output[first / 2]), pairs);
      store_operand(staging, 2 * slice_, pairs[0]);
      store_operand(staging, 2 * slice_ + 1, pairs[1]);
      __syncwarp();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = row_of_half(half), channel = own_channel + first;
        store_chunk_if(first_row + row < tile.rows_end && channel < kHeadDimV,
                       rows[half] + 2 * channel,
                       load_shared_chunk(staging + swizzled(row, 4 * slice_ + chunk)));
      }
      __syncwarp();
    }
  }

  SharedStorage& shared_;
  const AttentionParameters& p_;
  const int warp_, slice_;
  PipelineState<1> message_;
  PipelineState<kStages> block_;
  u32 scored_phase_ = 0;
};

}  // namespace tilewright::kernel
