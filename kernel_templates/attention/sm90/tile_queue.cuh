// Lists differ in length by no rule, so a fixed deal of the tiles leaves some workers 7% behind.
// Instead, each takes its next tile from a shared count as it begins the one before.
#pragma once

#include "attention/sm90/worker.cuh"
#include "common/ptx/mbarrier.cuh"

namespace tilewright::kernel {

// A cluster would have to agree on its tile, and a retry to remember them all.
constexpr bool kClaimsTiles = kListed && kClusterSize == 1 && !kMayRetry;

class TileQueue {
 public:
  DEVICE void init(int readers) { full_.init(1), empty_.init(readers); }

  // One thread runs this.
  DEVICE void serve(const WorkParameters& p) {
    const int workers = p.scheduler.workers.value;
    for (u32 phase = 1;; phase ^= 1) {
      empty_.wait(phase);
      const int tile = workers + (workers < p.lists.tiles ? atomicAdd(p.lists.claimed, 1) : 0);
      tile_ = tile;
      full_.arrive();
      if (tile >= p.lists.tiles) return;
      const int list = WorkTile::list_of(p, WorkTile::coord_of(p, tile));
      prefetch_to_l1(p.lists.counts + list);
      prefetch_to_l1(p.lists.entries + list * p.lists.capacity);
    }
  }

  // Each reader calls this once for each turn.
  DEVICE bool find(const WorkParameters& p, int turn, WorkItem& item) {
    item = {worker_index(), {0, WorkItem::kToTheEnd}};
    if (turn > 0) {
      full_.wait((turn - 1) & 1);
      item.tile = tile_;
      empty_.arrive();
    }
    return item.tile < p.lists.tiles;
  }

 private:
  Barrier full_, empty_;
  int tile_;
};

}  // namespace tilewright::kernel
