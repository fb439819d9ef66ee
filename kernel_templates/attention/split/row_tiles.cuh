// What a plan finds out about a call's row tiles: all of a packed batch's, or each sequence's in
// turn.
#pragma once

#include "attention/work_tile.cuh"
#include "common/scan.cuh"

namespace tilewright::kernel {

// In blocks, the shortest part that is worth cutting off.
constexpr int kGrain = ceil_div(kSlices > 1 ? 256 : 64, kTileN);

DEVICE int row_tile_count(const WorkParameters& p) {
  return p.order.row_tiles * (kPacked ? 1 : p.batch);
}

DEVICE TileCoord coord_of_row_tile(const WorkParameters& p, int index, int head_group = 0) {
  const int batch = kPacked ? 0 : u32(index) / p.order.row_tiles;
  return {index - batch * p.order.row_tiles, batch * p.head_groups.value + head_group};
}

DEVICE PlannedRows measure_row_tile(const WorkParameters& p, int index) {
  constexpr int kFewQueries = OwnSplit::most_queries(kDeterministic && kPacked);
  const TileCoord at = coord_of_row_tile(p, index);
  WorkTile tile(p, at);
  tile.follow_lists(p, at);
  return {0, max(tile.kv_blocks.end() - tile.kv_blocks.begin(), 0), tile.rows(),
          tile.rows_end <= kFewQueries * kPackedHeads};
}

DEVICE int own_parts(const PlannedRows& of) {
  return kDeterministic && of.has_few_queries ? OwnSplit::parts(of.blocks, kTileN, kTileM) : 1;
}

// Of that many parts, which differ by at most a block.
DEVICE Span part_of(const PlannedRows& of, int part, int parts) {
  const int size = u32(of.blocks) / parts, longer = of.blocks - size * parts;
  return {size * part + min(part, longer), size * (part + 1) + min(part + 1, longer)};
}

}  // namespace tilewright::kernel
