// Whether any output of a Hopper worker overflowed. Every warp of its cluster gets the same answer.
#pragma once

#include "common/tma.cuh"

namespace tilewright::kernel {

class Verdict {
 public:
  DEVICE void init(int consumer_warps) {
    finished_.init(consumer_warps * kCluster);
    has_overflowed_ = 0;
    if (kCluster > 1) release_to_cluster();
  }

  // A consumer warp calls this after each tile. A branch here would make ptxas spill.
  DEVICE void note(bool has_overflowed) {
    const u32 writes = __any_sync(kWholeWarp, has_overflowed) & (lane_index() < kCluster);
    if constexpr (kCluster > 1) {
      asm volatile(
          "{ .reg .pred writes; .reg .b32 there; setp.ne.u32 writes, %0, 0;"
          "@writes mapa.shared::cluster.u32 there, %1, %2;"
          "@writes st.relaxed.cluster.shared::cluster.u32 [there], 1;"
          "@writes fence.acq_rel.cluster; }" ::"r"(writes),
          "r"(shared_address(&has_overflowed_)), "r"(lane_index())
          : "memory");
    } else {
      asm volatile(
          "{ .reg .pred writes; setp.ne.u32 writes, %0, 0; @writes st.shared.u32 [%1], 1; }" ::"r"(
              writes),
          "r"(shared_address(&has_overflowed_))
          : "memory");
    }
  }

  // And this after its last. The vote lets ptxas keep what follows in uniform registers.
  DEVICE bool finish() {
    if (lane_index() < kCluster) {
      kCluster > 1 ? finished_.arrive_at(lane_index()) : finished_.arrive();
    }
    return __any_sync(kWholeWarp, await());
  }

  DEVICE bool await() {
    kCluster > 1 ? finished_.wait_for_cluster(0) : finished_.wait(0);
    return has_overflowed_ != 0;
  }

 private:
  Barrier finished_;
  u32 has_overflowed_;
};

}  // namespace tilewright::kernel
