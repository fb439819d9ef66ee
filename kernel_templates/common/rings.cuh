// What the warps of a Hopper block agree on: their tiles, and the barriers between them.
#pragma once

#include "common/handover.cuh"
#include "common/tma.cuh"

namespace tilewright::kernel {

constexpr int kGroupRows = 64;
constexpr int kConsumerWarps = 4 * kGroups;

// A cluster works as one: its blocks take neighbouring rows, and share each block of keys.
DEVICE int worker_index() { return blockIdx.x / kCluster; }
DEVICE int cluster_rank() { return blockIdx.x % kCluster; }

DEVICE bool find_piece(const AttentionParameters& p, int turn, Piece& piece) {
  return p.schedule.find<kMayCut>(worker_index(), turn, piece);
}
DEVICE Tile tile_of(const AttentionParameters& p, const Piece& piece) {
  return {p, piece, kCluster * kRows};
}
DEVICE int first_row_of_group(const Tile& tile, int group) {
  return tile.first_row + cluster_rank() * kRows + group * kGroupRows;
}

// A place in a ring of kStages buffers.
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

  DEVICE void init(int readers) {
    for (int i = 0; i < kCount; ++i) full[i].init(1), empty[i].init(readers);
  }
};

struct Rings {
  Handshakes<kStages> keys, values;
  Barrier state_saved, state_ready;

  DEVICE void init() {
    keys.init(kConsumerWarps * kCluster);
    values.init(kConsumerWarps * kCluster);
    state_saved.init(32 * kConsumerWarps);
    state_ready.init(1);
  }

  // One thread runs this, and spares the consumers the fences and the polling of a handover.
  DEVICE void relay_handovers(const AttentionParameters& p) {
    if (p.schedule.hands_over(worker_index())) {
      state_saved.wait(0);
      Handover{p.handover, int(blockIdx.x)}.announce();
    }
    if (p.schedule.resumes(worker_index())) {
      Handover{p.handover, int(blockIdx.x) - kCluster}.await();
      state_ready.arrive();
    }
  }
};

}  // namespace tilewright::kernel
