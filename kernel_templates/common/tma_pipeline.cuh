// The 16-bit Hopper kernels' shared memory, and the producer warps that fill it.
#pragma once

#include "common/epilogue.cuh"
#include "common/rings.cuh"

namespace tilewright::kernel {

struct Shared {
  SharedTile<kGroupRows> queries[kGroups];
  SharedTile<kKeys> keys[kStages], values[kStages];
  char staging[kConsumerWarps][kStagingBytes];
  Rings rings;
  Handshakes<kGroups> query_slots;
  Barrier strays_landed;

  DEVICE void init() {
    rings.init();
    query_slots.init(4);
    strays_landed.init(1);
  }
};
static_assert(sizeof(Shared) <= kSharedBytes);

DEVICE Corner query_corner(const Tile& tile, int group) {
  return {tile.first_head, tile.first_token + Tile::token_of(first_row_of_group(tile, group)),
          kPacked ? 0 : tile.batch};
}

DEVICE Corner key_corner(const AttentionParameters& p, const Tile& tile, int key) {
  if constexpr (kPageSize > 0) {
    const bool is_read = key + kBoxKeys > tile.readable.begin && key < tile.readable.end;
    const int page = is_read ? tile.page_of(p, key) : p.pages;
    return {int(key % kPageKeys), tile.kv_head, page};
  }
  return {tile.first_key + key, tile.kv_head, kPacked ? 0 : tile.batch};
}

DEVICE void prefetch_queries(const HopperParameters& parameters, const Tile& tile) {
#pragma unroll 1
  for (int group = 0; group < kGroups; ++group) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      prefetch_box(parameters.q, panel, query_corner(tile, group));
    }
  }
}

// Starts the first tile on its way while the kernel before this one ends.
DEVICE void prefetch_first_tile(const HopperParameters& parameters) {
  prefetch_map(parameters.q), prefetch_map(parameters.k), prefetch_map(parameters.v);
  if constexpr (!kTileReadsMemory) {
    Piece piece;
    find_piece(parameters.attention, 0, piece);
    const Tile tile = tile_of(parameters.attention, piece);
    const Corner corner = key_corner(parameters.attention, tile,
                                     tile.blocks.begin * kKeys + cluster_rank() * kBoxKeys);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) prefetch_box(parameters.k, panel, corner);
    prefetch_queries(parameters, tile);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) prefetch_box(parameters.v, panel, corner);
  }
}

// One thread runs this.
DEVICE void load_queries(Shared& shared, const HopperParameters& parameters) {
  u32 parity = 1;
  Itinerary itinerary(Itinerary::Role::producer, shared.rings, parameters.attention);
  for (Piece piece; itinerary.find(piece); itinerary.advance()) {
    const Tile tile = tile_of(parameters.attention, piece);
    if (tile.blocks.empty()) continue;
    if (!kQInRegisters && itinerary.is_past_first()) prefetch_queries(parameters, tile);
#pragma unroll 1
    for (int group = 0; group < kGroups; ++group) {
      Barrier& full = shared.query_slots.full[group];
      shared.query_slots.empty[group].wait(parity);
      full.arrive_expecting(sizeof(shared.queries[0]));
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        load_box<1>(shared.queries[group].panels[panel], full, parameters.q, panel,
                    query_corner(tile, group), Reuse::once);
      }
    }
    parity ^= 1;
  }
}

// A probability of 0 times a stray NaN is NaN, so values that no query sees are cleared.
DEVICE void clear_rows_outside(SharedTile<kKeys>& values, Span kept) {
  const auto clear = [&](int begin, int end) {
#pragma unroll 1
    for (int chunk = 8 * begin + lane_index(); chunk < 8 * end; chunk += 32) {
#pragma unroll
      for (auto& panel : values.panels) reinterpret_cast<uint4*>(panel)[chunk] = {};
    }
  };
  clear(0, greater(kept.begin, 0));
  clear(lesser(kept.end, kKeys), kKeys);
  fence_async_proxy();
  __syncwarp();
}

// One warp runs this. A block of keys is one box, or a box a page, or a box for each block of the
// cluster.
DEVICE void load_keys_and_values(Shared& shared, const HopperParameters& parameters) {
  constexpr int kBoxes = kKeys / kBoxKeys / kCluster;
  const AttentionParameters& p = parameters.attention;
  const int box = kBoxes > 1 ? lane_index() : cluster_rank();
  // A lone tile is the only reader of its keys.
  const Reuse reuse = p.order.row_tiles == 1 && kPack == kGroupSize ? Reuse::once : Reuse::often;
  Cursor cursor{.parity = 1};
  u32 strays_parity = 0;
  Itinerary itinerary(Itinerary::Role::producer, shared.rings, p);
  for (Piece piece; itinerary.find(piece); itinerary.advance()) {
    const Tile tile = tile_of(p, piece);
#pragma unroll 1
    for (int block = tile.blocks.begin; block < tile.blocks.end; ++block, cursor.advance()) {
      const Corner corner = key_corner(p, tile, block * kKeys + box * kBoxKeys);
      const auto load = [&](SharedTile<kKeys>& to, Barrier& full, const TensorMap& map) {
        if (elect()) full.arrive_expecting(sizeof(to));
        if (kBoxes > 1 ? box < kBoxes : elect()) {
#pragma unroll
          for (int panel = 0; panel < kPanels; ++panel) {
            load_box<kCluster>(to.panels[panel] + box * kBoxKeys * kPanelRowBytes, full, map, panel,
                               corner, reuse);
          }
        }
      };
      const int stage = cursor.stage;
      shared.rings.keys.empty[stage].wait(cursor.parity);
      load(shared.keys[stage], shared.rings.keys.full[stage], parameters.k);

      const Span readable = tile.readable_in(block);
      const bool has_strays = kHasStraySlots && (readable.begin > 0 || readable.end < kKeys);
      Barrier& full = shared.rings.values.full[stage];
      shared.rings.values.empty[stage].wait(cursor.parity);
      load(shared.values[stage], has_strays ? shared.strays_landed : full, parameters.v);
      if (has_strays) {
        shared.strays_landed.wait(strays_parity);
        strays_parity ^= 1;
        clear_rows_outside(shared.values[stage], readable);
        if (elect()) full.arrive();
      }
    }
  }
  if constexpr (kCluster > 1) {
    // A block must outlive the other blocks' arrivals at its barriers.
    for (int i = 0; i < kStages; ++i, cursor.advance()) {
      shared.rings.values.empty[cursor.stage].wait(cursor.parity);
    }
  }
}

DEVICE void produce(Shared& shared, const HopperParameters& parameters, int warp) {
  if (warp == 0) {
    load_keys_and_values(shared, parameters);
  } else if (elect()) {
    load_queries(shared, parameters);
  }
}

}  // namespace tilewright::kernel
