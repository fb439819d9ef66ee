// Where a tile's queries and keys lie in their tensor maps.
#pragma once

#include "attention/sm90/worker.cuh"
#include "common/ptx/tma.cuh"

namespace tilewright::kernel {

DEVICE TmaCoord query_coord(const WorkTile& tile, int warpgroup) {
  const int row = first_row_of_warpgroup(tile, warpgroup);
  return {kPackedHeads > kWarpgroupRows ? tile.head_of(row) : tile.first_head,
          tile.first_token + WorkTile::token_of(row), kPacked ? 0 : tile.batch};
}

DEVICE TmaCoord key_coord(const AttentionParameters& p, const WorkTile& tile, int key) {
  if constexpr (kPageSize > 0) {
    const bool is_read = key + kBoxKeys > tile.readable.begin && key < tile.readable.end;
    const int page = is_read ? tile.page_of(p, key) : p.pages;
    return {int(key % kPageKeys), tile.kv_head, page};
  }
  return {tile.first_key + key, tile.kv_head, kPacked ? 0 : tile.batch};
}

}  // namespace tilewright::kernel
