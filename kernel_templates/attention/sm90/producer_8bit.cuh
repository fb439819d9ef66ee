// The 8-bit kernel's shared memory, and the producer warp that fills it.
#pragma once

#include "attention/quant/epilogue.cuh"
#include "attention/sm90/coords.cuh"
#include "attention/sm90/work_iterator.cuh"
#include "common/tile/tma_tile.cuh"

namespace tilewright::kernel {

// Sharing blocks this small between SMs gains nothing.
static_assert(kClusterSize == 1);

template <bool kIsFp8>
struct ValueRing {
  SharedTile<kTileN, kHeadDim> values[kStages];
};

template <>
struct ValueRing<true> {
  ValueBlock values[kStages];
  float4 totals[kHeadDim / 8][32 * kConsumerWarps];  // each thread's output at the last fold
  float2 references[32 * kConsumerWarps];            // and its rows' references then
};

struct SharedStorage : ValueRing<kFp8> {
  // Until its output passes through, a warp's staging can hold its queries.
  alignas(1024) char staging[kConsumerWarps][kStagingBytes];
  KeyBlock keys[kStages];
  alignas(16) int origins[kTileN / 2];
  Barriers barriers;
  Barrier strays_landed;

  DEVICE void init() {
    barriers.init(32), strays_landed.init(1);
#pragma unroll 4
    for (int& origin : origins) origin = kOriginBits;
  }
};
static_assert(sizeof(SharedStorage) <= kStorageBytes);

template <class Block>
DEVICE void load_block(Block& to, Barrier& full, const char* blocks, i64 index) {
  full.arrive_expecting(sizeof(Block));
  load_bytes(&to, full, blocks + index * sizeof(Block), sizeof(Block));
}

// One warp runs these two. FP8 blocks have no strays, since each sequence has its own.
DEVICE void load_values(ValueBlock& to, Barrier& full, Barrier&, u32&,
                        const QuantizedParameters& parameters, const WorkTile& tile, int position) {
  if (!elect()) return;
  load_block(to, full, parameters.values,
             first_kv_block_of(parameters, tile) + tile.kv_blocks.index(position));
}

DEVICE void load_values(SharedTile<kTileN, kHeadDim>& to, Barrier& full, Barrier& strays_landed,
                        u32& strays_phase, const QuantizedParameters& parameters,
                        const WorkTile& tile, int position) {
  const Span readable = tile.readable_in(position);
  const bool has_strays = kHasStraySlots && (readable.begin > 0 || readable.end < kTileN);
  if (elect()) {
    Barrier& landed = has_strays ? strays_landed : full;
    landed.arrive_expecting(sizeof(to));
    load_panels(to, landed, parameters.v,
                key_coord(parameters.attention, tile, tile.kv_blocks.first_key(position)),
                Reuse::often);
  }
  if (!has_strays) return;
  strays_landed.wait(strays_phase);
  strays_phase ^= 1;
  clear_rows_outside(to, readable);
  if (elect()) full.arrive();
}

// Consumers read their queries themselves, so these wait for them in the L2.
DEVICE void prefetch_queries(const AttentionParameters& p, const WorkTile& tile) {
  const int first = first_row_of_warpgroup(tile, 0);
#pragma unroll 1
  for (int row = first + lane_index(); row < min(first + kTileM, tile.rows_end); row += 32) {
#pragma unroll
    for (int panel = 0; panel < kHeadDim / kPanelChannels; ++panel) {
      prefetch_to_l2(tile.address(p.q, row) + panel * kPanelRowBytes);
    }
  }
}

DEVICE void prefetch_first_tile(const QuantizedParameters& parameters) {
  if (!kFp8 && parameters.attention.kv_len > 0) prefetch_map(parameters.v);
}

// One warp runs kStages blocks ahead of the consumers.
DEVICE void produce(SharedStorage& shared, const QuantizedParameters& parameters, int warp) {
  if (warp != 0) return;
  Barriers& barriers = shared.barriers;
  KvState next{.phase = 1};
  u32 strays_phase = 0;
  WorkIterator work(WorkIterator::Role::producer, barriers, parameters.attention);
  for (WorkItem item; work.find(item); work.advance()) {
    const WorkTile tile(parameters.attention, item);
    prefetch_queries(parameters.attention, tile);
#pragma unroll 1
    for (int position = tile.kv_blocks.begin(); position < tile.kv_blocks.end();
         ++position, next.advance()) {
      const int stage = next.stage;
      barriers.keys.empty[stage].wait(next.phase);
      if (elect()) {
        load_block(shared.keys[stage], barriers.keys.full[stage], parameters.keys,
                   first_kv_block_of(parameters, tile) + tile.kv_blocks.index(position));
      }
      barriers.values.empty[stage].wait(next.phase);
      load_values(shared.values[stage], barriers.values.full[stage], shared.strays_landed,
                  strays_phase, parameters, tile, position);
    }
  }
}

}  // namespace tilewright::kernel
