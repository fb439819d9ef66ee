// The 8-bit Hopper kernel's shared memory, and the producer warps that fill it.
#pragma once

#include "common/handover.cuh"
#include "common/quantized_strip.cuh"
#include "common/tma.cuh"

namespace tilewright::kernel {

constexpr int kConsumerWarps = 4 * kGroups;
static_assert(kCluster == 1);

DEVICE bool find_piece(const AttentionParameters& p, int turn, Piece& piece) {
  return p.schedule.find<kMayCut>(blockIdx.x, turn, piece);
}
DEVICE Tile tile_of(const AttentionParameters& p, const Piece& piece) { return {p, piece, kRows}; }
DEVICE int first_row_of_group(const Tile& tile, int group) { return tile.first_row + 64 * group; }

struct Cursor {
  int stage = 0;
  u32 parity = 0;

  DEVICE void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
};

template <int kCount>
struct Handshakes {
  Barrier full[kCount], empty[kCount];

  DEVICE void init() {
    for (int i = 0; i < kCount; ++i) full[i].init(1), empty[i].init(kConsumerWarps);
  }
};

template <bool kIsFp8>
struct ValueRing {
  SharedTile<kKeys> values[kStages];
};

template <>
struct ValueRing<true> {
  ValueBlock values[kStages];
  float4 totals[kChannels / 8][32 * kConsumerWarps];  // each thread's output before the last fold
};

struct Shared : ValueRing<kFp8> {
  alignas(1024) char staging[kConsumerWarps][kStagingBytes];
  KeyBlock keys[kStages];
  Handshakes<kStages> key_slots, value_slots;
  Barrier state_saved, state_ready;

  DEVICE void init_barriers() {
    key_slots.init(), value_slots.init();
    state_saved.init(32 * kConsumerWarps);
    state_ready.init(1);
    fence_async_proxy();
  }
};
static_assert(sizeof(Shared) <= kSharedBytes);

template <class Block>
DEVICE void load_block(Block& to, Barrier& full, const char* blocks, i64 index) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(&to)),
      "l"(blocks + index * sizeof(Block)), "n"(int(sizeof(Block))), "r"(shared_address(&full))
      : "memory");
}

DEVICE void load_values(ValueBlock& to, Barrier& full, const QuantizedParameters& parameters,
                        const Tile& tile, int block) {
  load_block(to, full, parameters.values, first_block_of(parameters, tile) + block);
}

DEVICE void load_values(SharedTile<kKeys>& to, Barrier& full, const QuantizedParameters& parameters,
                        const Tile& tile, int block) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    load_box<1>(to.panels[panel], full, parameters.v, panel,
                {block * kKeys, tile.kv_head, tile.batch}, Reuse::often);
  }
}

// Consumers read their queries themselves, so these wait for them in the L2.
DEVICE void prefetch_queries(const AttentionParameters& p, const Tile& tile) {
#pragma unroll 1
  for (int row = tile.first_row + lane_index(); row < lesser(tile.first_row + kRows, tile.rows_end);
       row += 32) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      asm volatile(
          "prefetch.global.L2 [%0];" ::"l"(tile.address(p.q, row) + panel * kPanelRowBytes));
    }
  }
}

// One warp runs this, kStages blocks ahead of the consumers.
DEVICE void load_keys_and_values(Shared& shared, const QuantizedParameters& parameters) {
  Cursor cursor{.parity = 1};
  Piece piece;
  for (int turn = 0; find_piece(parameters.attention, turn, piece); ++turn) {
    const Tile tile = tile_of(parameters.attention, piece);
    prefetch_queries(parameters.attention, tile);
#pragma unroll 1
    for (int block = tile.blocks.begin; block < tile.blocks.end; ++block, cursor.advance()) {
      const int stage = cursor.stage;
      shared.key_slots.empty[stage].wait(cursor.parity);
      if (elect()) {
        Barrier& full = shared.key_slots.full[stage];
        full.arrive_expecting(sizeof(KeyBlock));
        load_block(shared.keys[stage], full, parameters.keys,
                   first_block_of(parameters, tile) + block);
      }
      shared.value_slots.empty[stage].wait(cursor.parity);
      if (elect()) {
        Barrier& full = shared.value_slots.full[stage];
        full.arrive_expecting(sizeof(shared.values[0]));
        load_values(shared.values[stage], full, parameters, tile, block);
      }
    }
  }
}

// One thread runs this.
DEVICE void relay_handovers(Shared& shared, const AttentionParameters& p) {
  if (p.schedule.hands_over(blockIdx.x)) {
    shared.state_saved.wait(0);
    Handover{p.handover, int(blockIdx.x)}.announce();
  }
  if (p.schedule.resumes(blockIdx.x)) {
    Handover{p.handover, int(blockIdx.x) - 1}.await();
    shared.state_ready.arrive();
  }
}

}  // namespace tilewright::kernel
