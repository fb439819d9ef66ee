// What the roles of a wide kernel share.
#pragma once

#include "attention/sm90/coords.cuh"
#include "attention/sm90/wide/config.cuh"
#include "common/tile/pipeline.cuh"
#include "common/tile/tma_tile.cuh"

namespace tilewright::kernel {

static_assert(kSlices == 2 && kTileM == 64 && kThreads == 512);

// A block's keys and then its values, unless they are the same. Both slices are whole.
constexpr int kKeyPanels = ceil_div(kHeadDimQk, kPanelChannels);
constexpr int kFirstValuePanel = kSharedKv ? 0 : kKeyPanels;
constexpr int kPanels = max(kKeyPanels, kFirstValuePanel + ceil_div(kHeadDimV, kPanelChannels));
constexpr int kSlicePanels = kOwnChannels / kPanelChannels;
using BlockTile =
    SharedTile<kTileN, max(kKeyPanels, kFirstValuePanel + kSlices * kSlicePanels) * kPanelChannels>;

// Shared memory holds too few blocks to wait for a whole one. So a block is three pieces, by the
// last product that reads them, and each is loaded anew as soon as that product ends.
enum Piece { kOnlyKeys, kEarlyValues, kLateValues, kPieces };
constexpr int kEarlyPanels = 2;  // of each slice

DEVICE constexpr int piece_of(int panel) {
  const int value = panel - kFirstValuePanel;
  if (value < 0 || value >= kSlices * kSlicePanels) return kOnlyKeys;
  return value % kSlicePanels < kEarlyPanels ? kEarlyValues : kLateValues;
}

DEVICE constexpr int panels_of(int piece) {
  int count = 0;
  for (int panel = 0; panel < kPanels; ++panel) count += piece_of(panel) == piece;
  return count;
}

struct SharedStorage {
  SharedTile<kTileM, kHeadDimQk> queries;
  BlockTile blocks[kStages];

  // The scorers' message: a block's weights, with the factors on what the rows have summed before.
  // After a tile's last block comes one with the factors alone, which finish the rows.
  // The output then passes through the weights' place.
  SharedTile<kTileM, kTileN> weights;
  float factors[kTileM];

  FullEmptyBarriers<1> query_slot, message;
  FullEmptyBarriers<kStages> pieces[kPieces];
  Barrier strays_landed[kStages];
  Barrier next_scored;  // the Q·K after a message's is nearly done, or its tile has no more

  DEVICE void init() {
    query_slot.init(4);
    message.full[0].init(4), message.empty[0].init(4 * kSlices);
    for (int piece = 0; piece < kPieces; ++piece)
      pieces[piece].init(4 * kClusterSize * (piece == kOnlyKeys ? 1 : kSlices));
    for (Barrier& each : strays_landed) each.init(1);
    next_scored.init(4);
  }
};
// The slabs of a dense mask follow it.
static_assert(sizeof(SharedStorage) + 4 * kSlabBytes <= kStorageBytes);

}  // namespace tilewright::kernel
