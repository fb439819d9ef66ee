// The 16-bit kernels' shared memory, and the producer warps that fill it through TMA.
#pragma once

#include "attention/epilogue.cuh"
#include "attention/sm90/coords.cuh"
#include "attention/sm90/work_iterator.cuh"
#include "common/tile/tma_tile.cuh"

namespace tilewright::kernel {

using QueryTile = SharedTile<kWarpgroupRows, kHeadDimQk>;
using KeyTile = SharedTile<kTileN, kHeadDimQk>;
using ValueTile = SharedTile<kTileN, kHeadDimV>;

struct SharedStorage {
  QueryTile queries[kConsumerWarpgroups];
  KeyTile keys[kStages];
  ValueTile values[kStages];
  char staging[kConsumerWarps][kStagingBytes];
  Barriers barriers;
  FullEmptyBarriers<kConsumerWarpgroups> query_slots;
  Barrier strays_landed, masks_landed[kConsumerWarps];

  DEVICE void init() {
    barriers.init(32 + 1);  // the warp that loads keys, and the thread that loads queries
    query_slots.init(4);
    strays_landed.init(1);
    if constexpr (kMaskBytes == 2) {
      for (Barrier& landed : masks_landed) landed.init(1);
    }
  }
};
// The slabs of a dense mask follow it.
static_assert(sizeof(SharedStorage) + kConsumerWarps * kSlabBytes <= kStorageBytes);

DEVICE void prefetch_queries(const TmaParameters& parameters, const WorkTile& tile) {
#pragma unroll 1
  for (int warpgroup = 0; warpgroup < kConsumerWarpgroups; ++warpgroup) {
    prefetch_panels<QueryTile>(parameters.q, query_coord(tile, warpgroup));
  }
}

// Starts the first tile on its way while the kernel before this one ends.
DEVICE void prefetch_first_tile(const TmaParameters& parameters) {
  prefetch_map(parameters.q), prefetch_map(parameters.k), prefetch_map(parameters.v);
  if constexpr (!kTileReadsMemory) {
    WorkItem item;
    find_item(parameters.attention, 0, item);
    const WorkTile tile(parameters.attention, item);
    const TmaCoord coord =
        key_coord(parameters.attention, tile,
                  tile.kv_blocks.first_key(tile.kv_blocks.begin()) + cluster_rank() * kBoxKeys);
    prefetch_panels<KeyTile>(parameters.k, coord);
    prefetch_queries(parameters, tile);
    prefetch_panels<ValueTile>(parameters.v, coord);
  }
}

// One thread runs this.
DEVICE void load_queries(SharedStorage& shared, const TmaParameters& parameters) {
  u32 phase = 1;
  WorkIterator work(WorkIterator::Role::producer, shared.barriers, parameters.attention);
  for (WorkIterator::Item item; work.find(item); work.advance()) {
    const WorkTile tile(parameters.attention, item);
    if (tile.kv_blocks.empty()) continue;
    if (!kQInRegisters && work.is_past_first()) prefetch_queries(parameters, tile);
#pragma unroll 1
    for (int warpgroup = 0; warpgroup < kConsumerWarpgroups; ++warpgroup) {
      Barrier& full = shared.query_slots.full[warpgroup];
      shared.query_slots.empty[warpgroup].wait(phase);
      full.arrive_expecting(sizeof(shared.queries[0]));
      load_panels(shared.queries[warpgroup], full, parameters.q, query_coord(tile, warpgroup),
                  Reuse::once);
    }
    phase ^= 1;
  }
}

// One warp runs this. A block of keys is one box, or a box a page, or a box for each CTA of the
// cluster.
DEVICE void load_keys_and_values(SharedStorage& shared, const TmaParameters& parameters) {
  constexpr int kBoxes = kTileN / kBoxKeys / kClusterSize;
  const AttentionParameters& p = parameters.attention;
  const int box = kBoxes > 1 ? lane_index() : cluster_rank();
  // A lone tile is the only reader of its keys.
  const Reuse reuse =
      p.order.row_tiles == 1 && kPackedHeads == kGroupSize ? Reuse::once : Reuse::often;
  KvState next{.phase = 1};
  u32 strays_phase = 0;
  WorkIterator work(WorkIterator::Role::producer, shared.barriers, p);
  for (WorkIterator::Item item; work.find(item); work.advance()) {
    const WorkTile tile(p, item);
#pragma unroll 1
    for (int position = tile.kv_blocks.begin(); position < tile.kv_blocks.end();
         ++position, next.advance()) {
      const TmaCoord coord =
          key_coord(p, tile, tile.kv_blocks.first_key(position) + box * kBoxKeys);
      const auto load = [&](auto& to, Barrier& full, const TensorMap& map) {
        if (elect()) full.arrive_expecting(sizeof(to));
        if (kBoxes > 1 ? box < kBoxes : elect()) {
#pragma unroll
          for (int panel = 0; panel < to.kPanels; ++panel) {
            load_box<kClusterSize>(to.panels[panel] + box * kBoxKeys * kPanelRowBytes, full, map,
                                   panel * kPanelChannels, coord, reuse);
          }
        }
      };
      const int stage = next.stage;
      shared.barriers.keys.empty[stage].wait(next.phase);
      load(shared.keys[stage], shared.barriers.keys.full[stage], parameters.k);

      const Span readable = tile.readable_in(position);
      const bool has_strays = kHasStraySlots && (readable.begin > 0 || readable.end < kTileN);
      Barrier& full = shared.barriers.values.full[stage];
      shared.barriers.values.empty[stage].wait(next.phase);
      load(shared.values[stage], has_strays ? shared.strays_landed : full, parameters.v);
      if (has_strays) {
        shared.strays_landed.wait(strays_phase);
        strays_phase ^= 1;
        clear_rows_outside(shared.values[stage], readable);
        if (elect()) full.arrive();
      }
    }
  }
  if constexpr (kClusterSize > 1) {
    // A CTA must outlive the other CTAs' arrivals at its barriers.
    for (int i = 0; i < kStages; ++i, next.advance()) {
      shared.barriers.values.empty[next.stage].wait(next.phase);
    }
  }
}

DEVICE void produce(SharedStorage& shared, const TmaParameters& parameters, int warp) {
  if (warp == 0) {
    load_keys_and_values(shared, parameters);
  } else if (elect()) {
    load_queries(shared, parameters);
  }
}

}  // namespace tilewright::kernel
