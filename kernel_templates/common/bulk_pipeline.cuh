// The 8-bit Hopper kernel's shared memory, and the producer warp that fills it.
#pragma once

#include "common/quantized_strip.cuh"
#include "common/rings.cuh"

namespace tilewright::kernel {

// Sharing blocks this small between SMs gains nothing.
static_assert(kCluster == 1);

template <bool kIsFp8>
struct ValueRing {
  SharedTile<kKeys> values[kStages];
};

template <>
struct ValueRing<true> {
  ValueBlock values[kStages];
  float4 totals[kChannels / 8][32 * kConsumerWarps];  // each thread's output at the last fold
  float2 anchors[32 * kConsumerWarps];                // and its rows' anchors then
};

struct Shared : ValueRing<kFp8> {
  // Until its output passes through, a warp's staging can hold its queries.
  alignas(1024) char staging[kConsumerWarps][kStagingBytes];
  KeyBlock keys[kStages];
  Rings rings;

  DEVICE void init() { rings.init(); }
};
static_assert(sizeof(Shared) <= kSharedBytes);

template <class Block>
DEVICE void load_block(Block& to, Barrier& full, const char* blocks, i64 index) {
  full.arrive_expecting(sizeof(Block));
  load_bytes(&to, full, blocks + index * sizeof(Block), sizeof(Block));
}

DEVICE void load_values(ValueBlock& to, Barrier& full, const QuantizedParameters& parameters,
                        const Tile& tile, int block) {
  load_block(to, full, parameters.values, first_block_of(parameters, tile) + block);
}

DEVICE void load_values(SharedTile<kKeys>& to, Barrier& full, const QuantizedParameters& parameters,
                        const Tile& tile, int block) {
  full.arrive_expecting(sizeof(to));
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    load_box<1>(to.panels[panel], full, parameters.v, panel,
                {block * kKeys, tile.kv_head, tile.batch}, Reuse::often);
  }
}

// Consumers read their queries themselves, so these wait for them in the L2.
DEVICE void prefetch_queries(const AttentionParameters& p, const Tile& tile) {
  const int first = first_row_of_group(tile, 0);
#pragma unroll 1
  for (int row = first + lane_index(); row < lesser(first + kRows, tile.rows_end); row += 32) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      asm volatile(
          "prefetch.global.L2 [%0];" ::"l"(tile.address(p.q, row) + panel * kPanelRowBytes));
    }
  }
}

DEVICE void prefetch_first_tile(const QuantizedParameters& parameters) {
  if (!kFp8 && parameters.attention.kv_len > 0) prefetch_map(parameters.v);
}

// One warp runs kStages blocks ahead of the consumers.
DEVICE void produce(Shared& shared, const QuantizedParameters& parameters, int warp) {
  if (warp != 0) return;
  Rings& rings = shared.rings;
  Cursor cursor{.parity = 1};
  Itinerary itinerary(Itinerary::Role::producer, rings, parameters.attention);
  for (Piece piece; itinerary.find(piece); itinerary.advance()) {
    const Tile tile = tile_of(parameters.attention, piece);
    prefetch_queries(parameters.attention, tile);
#pragma unroll 1
    for (int block = tile.blocks.begin; block < tile.blocks.end; ++block, cursor.advance()) {
      const int stage = cursor.stage;
      rings.keys.empty[stage].wait(cursor.parity);
      if (elect()) {
        load_block(shared.keys[stage], rings.keys.full[stage], parameters.keys,
                   first_block_of(parameters, tile) + block);
      }
      rings.values.empty[stage].wait(cursor.parity);
      if (elect()) {
        load_values(shared.values[stage], rings.values.full[stage], parameters, tile, block);
      }
    }
  }
}

}  // namespace tilewright::kernel
