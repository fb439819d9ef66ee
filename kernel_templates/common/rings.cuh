// What the warps of a Hopper block agree on: their tiles, and the barriers between them.
#pragma once

#include "common/handover.cuh"
#include "common/verdict.cuh"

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
  Verdict verdict;

  DEVICE void init() {
    keys.init(kConsumerWarps * kCluster);
    values.init(kConsumerWarps * kCluster);
    state_saved.init(32 * kConsumerWarps);
    state_ready.init(1);
    if constexpr (kMayRedo) verdict.init(kConsumerWarps);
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

// A role's way through its worker's pieces. After an overflow in any, it goes once more through the
// tiles that the worker stored.
class Itinerary {
 public:
  enum class Role { producer, consumer };

  DEVICE Itinerary(Role role, Rings& rings, const AttentionParameters& p)
      : role_(role), verdict_(rings.verdict), p_(p) {}

  DEVICE bool find(Piece& piece) {
    if (!kMayRedo || turn_ >= 0) {
      if (find_piece(p_, turn_, piece)) [[likely]] {
        return true;
      }
      if (!kMayRedo) return false;
      if (!(role_ == Role::consumer ? verdict_.finish() : verdict_.await())) return false;
      turn_ = kRedoing;
    }
    for (; find_piece(p_, turn_ & ~kRedoing, piece); ++turn_) {
      if (kMayCut && piece.hands_over()) continue;
      piece.redo();
      return true;
    }
    return false;
  }

  // Apart from find(), so that a tile's work keeps one turn in registers and not two.
  DEVICE void advance() { ++turn_; }

  DEVICE bool is_past_first() const { return turn_ > 0; }

 private:
  static constexpr int kRedoing = 1 << 31;  // a bit of the turn, as a flag would take a register

  const Role role_;
  Verdict& verdict_;
  const AttentionParameters& p_;
  int turn_ = 0;
};

}  // namespace tilewright::kernel
