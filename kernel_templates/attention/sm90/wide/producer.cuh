// The warps that load a wide kernel's queries and KV blocks through TMA.
#pragma once

#include "attention/sm90/wide/storage.cuh"

namespace tilewright::kernel {

// One thread runs this.
DEVICE void load_queries(SharedStorage& shared, const TmaParameters& parameters) {
  const AttentionParameters& p = parameters.attention;
  u32 phase = 1;
  for (PartCursor at(p); at.has_part(); at.advance(p)) {
    const WorkTile tile(p, at);
    if (tile.kv_blocks.empty()) continue;
    Barrier& full = shared.query_slot.full[0];
    shared.query_slot.empty[0].wait(phase);
    phase ^= 1;
    full.arrive_expecting(sizeof(shared.queries));
    load_panels(shared.queries, full, parameters.q, query_coord(tile, 0), Reuse::once);
  }
}

// One warp runs this. A block is one box for each panel, or one for each page too. The CTAs of a
// cluster load half of the boxes each, for both.
class BlockLoader {
 public:
  DEVICE BlockLoader(SharedStorage& shared, const TmaParameters& parameters)
      : shared_(shared), parameters_(parameters), p_(parameters.attention) {}

  DEVICE void run() {
    for (PartCursor at(p_); at.has_part(); at.advance(p_)) {
      const WorkTile tile(p_, at);
#pragma unroll 1
      for (int position = tile.kv_blocks.begin(); position < tile.kv_blocks.end(); ++position) {
        load(tile, position);
        if (kPrefetches && position + 1 < tile.kv_blocks.end()) prefetch(tile, position + 1);
        next_.advance();
      }
    }
    // A CTA must outlive the other's arrivals at its barriers.
    for (int i = 0; kClusterSize > 1 && i < kStages; ++i, next_.advance()) {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        if (panels_of(piece) > 0) shared_.pieces[piece].empty[next_.stage].wait(next_.phase);
      }
    }
  }

 private:
  static constexpr int kBoxes = kTileN / kBoxKeys / kClusterSize;  // of this CTA

  static DEVICE int box() { return cluster_rank() * kBoxes + (kBoxes > 1 ? lane_index() : 0); }
  static DEVICE bool has_box() { return kBoxes > 1 ? lane_index() < kBoxes : elect(); }
  DEVICE const TensorMap& map_of(int panel) const {
    return panel < kKeyPanels ? parameters_.k : parameters_.v;
  }
  static DEVICE constexpr int channel_of(int panel) {
    return (panel < kKeyPanels ? panel : panel - kKeyPanels) * kPanelChannels;
  }
  DEVICE TmaCoord coord(const WorkTile& tile, int position) const {
    return key_coord(p_, tile, tile.kv_blocks.first_key(position) + box() * kBoxKeys);
  }

  // Shared memory has room for too few blocks to hide the memory's latency.
  DEVICE void prefetch(const WorkTile& tile, int position) const {
    const TmaCoord at = coord(tile, position);
    if (!has_box()) return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      prefetch_box(map_of(panel), channel_of(panel), at);
  }

  // Stray rows are cleared before the other roles hear of the block.
  DEVICE void load(const WorkTile& tile, int position) {
    const TmaCoord at = coord(tile, position);
    const Span readable = tile.readable_in(position);
    const bool has_strays = kHasStraySlots && (readable.begin > 0 || readable.end < kTileN);
    BlockTile& block = shared_.blocks[next_.stage];
    Barrier& strays_landed = shared_.strays_landed[next_.stage];
    if (has_strays && elect()) strays_landed.arrive_expecting(kPanels * block.kPanelBytes);
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      if (panels_of(piece) == 0) continue;
      Barrier& full = shared_.pieces[piece].full[next_.stage];
      shared_.pieces[piece].empty[next_.stage].wait(next_.phase);
      if (!has_strays && elect()) full.arrive_expecting(panels_of(piece) * block.kPanelBytes);
      __syncwarp();
      if (has_box()) load_piece(piece, block, has_strays ? strays_landed : full, at);
    }
    if (!has_strays) return;
    strays_landed.wait(strays_phases_ >> next_.stage & 1);
    strays_phases_ ^= 1 << next_.stage;
    clear_rows_outside(block, readable);
    if (lane_index() < kPieces) shared_.pieces[lane_index()].full[next_.stage].arrive();
  }

  DEVICE void load_piece(int piece, BlockTile& block, Barrier& full, TmaCoord at) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      if (piece_of(panel) != piece) continue;
      load_box<kClusterSize>(block.panels[panel] + box() * kBoxKeys * kPanelRowBytes, full,
                             map_of(panel), channel_of(panel), at, Reuse::often);
    }
  }

  SharedStorage& shared_;
  const TmaParameters& parameters_;
  const AttentionParameters& p_;
  PipelineState<kStages> next_{.phase = 1};
  u32 strays_phases_ = 0;  // a bit for each stage
};

}  // namespace tilewright::kernel
