// Shared tiles that TMA fills, a box for each panel.
#pragma once

#include "common/ptx/tma.cuh"
#include "common/tile/shared_tile.cuh"

namespace tilewright::kernel {

template <class Tile>
DEVICE void prefetch_panels(const TensorMap& map, TmaCoord at) {
#pragma unroll
  for (int panel = 0; panel < Tile::kPanels; ++panel) prefetch_box(map, panel * kPanelChannels, at);
}

// One thread runs this.
template <class Tile>
DEVICE void load_panels(Tile& to, Barrier& full, const TensorMap& map, TmaCoord at, Reuse reuse) {
#pragma unroll
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    load_box<1>(to.panels[panel], full, map, panel * kPanelChannels, at, reuse);
  }
}

// A weight of 0 times a stray NaN is NaN, so rows that must not count are cleared. One warp runs
// this, once the tile has landed.
template <int kRows, int kChannels>
DEVICE void clear_rows_outside(SharedTile<kRows, kChannels>& tile, Span kept) {
  const auto clear = [&](int begin, int end) {
#pragma unroll 1
    for (int chunk = 8 * begin + lane_index(); chunk < 8 * end; chunk += 32) {
#pragma unroll
      for (auto& panel : tile.panels) reinterpret_cast<uint4*>(panel)[chunk] = {};
    }
  };
  clear(0, max(kept.begin, 0));
  clear(min(kept.end, kRows), kRows);
  fence_async_proxy();
  __syncwarp();
}

}  // namespace tilewright::kernel
