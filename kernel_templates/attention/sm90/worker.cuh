// A worker's tiles. A cluster works as one: its CTAs take neighbouring rows, and share each KV
// block.
#pragma once

#include "attention/work_tile.cuh"

namespace tilewright::kernel {

constexpr int kWarpgroupRows = 64;
constexpr int kConsumerWarps = 4 * kConsumerWarpgroups;

DEVICE int worker_index() { return blockIdx.x / kClusterSize; }
DEVICE int cluster_rank() { return blockIdx.x % kClusterSize; }

DEVICE bool find_item(const AttentionParameters& p, int turn, WorkItem& item) {
  return p.scheduler.find<kStreamK>(worker_index(), turn, item);
}
DEVICE int first_row_of_warpgroup(const WorkTile& tile, int warpgroup) {
  return tile.first_row + cluster_rank() * kTileM + warpgroup * kWarpgroupRows;
}

DEVICE int first_row_of_warp(const WorkTile& tile, int warp) {
  return first_row_of_warpgroup(tile, 0) + 16 * warp;
}

}  // namespace tilewright::kernel
