// A lazy softmax can overflow an output, which the epilogue sees. The producer has by then run
// ahead, so the worker ends its turns first, and then retries all of its tiles.
#pragma once

#include "attention/sm90/worker.cuh"
#include "common/ptx/mbarrier.cuh"

namespace tilewright::kernel {

// Whether any output of a worker overflowed. Every warp of its cluster gets the same answer.
class OverflowFlag {
 public:
  DEVICE void init(int consumer_warps) {
    finished_.init(consumer_warps * kClusterSize);
    has_overflowed_ = 0;
    if (kClusterSize > 1) release_to_cluster();
  }

  // A consumer warp calls this after each tile. A branch here would make ptxas spill.
  DEVICE void note(bool has_overflowed) {
    const u32 writes = __any_sync(kWholeWarp, has_overflowed) & (lane_index() < kClusterSize);
    raise_flag_if<kClusterSize>(writes, &has_overflowed_, lane_index());
  }

  // And this after its last. The vote lets ptxas keep what follows in uniform registers.
  DEVICE bool finish() {
    if (lane_index() < kClusterSize) {
      kClusterSize > 1 ? finished_.arrive_at(lane_index()) : finished_.arrive();
    }
    return __any_sync(kWholeWarp, await());
  }

  DEVICE bool await() {
    kClusterSize > 1 ? finished_.wait_for_cluster(0) : finished_.wait(0);
    return has_overflowed_ != 0;
  }

 private:
  Barrier finished_;
  u32 has_overflowed_;
};

}  // namespace tilewright::kernel
