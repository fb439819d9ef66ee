// What the roles of a wide kernel share.
#pragma once

#include "attention/sm90/coords.cuh"
#include "common/tile/pipeline.cuh"
#include "common/tile/tma_tile.cuh"

namespace tilewright::kernel {

static_assert(kSlices == 2 && kTileM == 64 && kThreads == 512);

// A block lands in pieces, so that Q·K can start on the first.
constexpr int kKeyPanels = ceil_div(kHeadDimQk, kPanelChannels);
constexpr int kPiecePanels = ceil_div(kKeyPanels, 3);
constexpr int kKeyPieces = ceil_div(kKeyPanels, kPiecePanels), kPieces = kKeyPieces + !kSharedKv;

// A block's keys and then its values, unless they are the same. Both slices are whole.
constexpr int kFirstValuePanel = kSharedKv ? 0 : kKeyPanels;
constexpr int kBlockChannels =
    max(kKeyPanels * kPanelChannels, kFirstValuePanel* kPanelChannels + kSlices * kOwnChannels);
using BlockTile = SharedTile<kTileN, kBlockChannels>;

struct SharedStorage {
  SharedTile<kTileM, kHeadDimQk> queries;
  BlockTile blocks[kStages];

  // The scorers' message: a block's weights, with the factors on what the rows have summed before.
  // After a tile's last block comes one with the factors alone, which finish the rows.
  SharedTile<kTileM, kTileN> weights;
  float factors[kTileM];

  FullEmptyBarriers<1> query_slot, message;
  Barrier landed[kStages][kPieces], emptied[kStages], strays_landed[kStages];

  DEVICE void init() {
    query_slot.init(4);
    message.full[0].init(4), message.empty[0].init(4 * kSlices);
    for (int stage = 0; stage < kStages; ++stage) {
      for (Barrier& piece : landed[stage]) piece.init(1);
      emptied[stage].init(4 * kSlices * kClusterSize), strays_landed[stage].init(1);
    }
  }
};
// The slabs of a dense mask follow it.
static_assert(sizeof(SharedStorage) + 4 * kSlabBytes <= kStorageBytes);

}  // namespace tilewright::kernel
