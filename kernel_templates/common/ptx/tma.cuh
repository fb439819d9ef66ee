// Hopper's copy engine, the Tensor Memory Accelerator, on tensors of four axes.
#pragma once

#include "common/ptx/mbarrier.cuh"

namespace tilewright::kernel {

// Where a box starts, on the axes after the channels. What lies outside the tensor arrives as
// zeros.
struct TmaCoord {
  int inner, middle, outer;
};

// L2 policies, as createpolicy encodes evict_first and evict_normal.
enum class Reuse : u64 { once = 0x12f0000000000000, often = 0x1000000000000000 };

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Into the L2. That is safe even while an earlier kernel still writes the tensor.
DEVICE void prefetch_box(const TensorMap& map, int channel, TmaCoord at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(channel), "r"(at.inner), "r"(at.middle), "r"(at.outer));
}

// In a cluster, the box is multicast: it lands in each CTA, and signals each one's barrier.
template <int kClusterSize>
DEVICE void load_box(char* to, Barrier& full, const TensorMap& map, int channel, TmaCoord at,
                     Reuse reuse) {
#define LOAD_BOX(MULTICAST, CTAS)                                                                  \
  asm volatile(                                                                                    \
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" MULTICAST      \
      ".L2::cache_hint [%0], [%1, {%3, %4, %5, %6}], [%2], " CTAS "%7;" ::"r"(shared_address(to)), \
      "l"(&map), "r"(shared_address(&full)), "r"(channel), "r"(at.inner), "r"(at.middle),          \
      "r"(at.outer), "l"(u64(reuse)), "h"(u16((1 << kClusterSize) - 1))                            \
      : "memory")
  if constexpr (kClusterSize == 1) {
    LOAD_BOX("", "");
  } else {
    LOAD_BOX(".multicast::cluster", "%8, ");
  }
#undef LOAD_BOX
}

DEVICE void load_bytes(void* to, Barrier& full, const char* from, int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&full))
      : "memory");
}

// From shared memory: floats that replace those at `to`, or are added to them.
DEVICE void send_floats(float* to, const float* from, int bytes, bool adds) {
  if (adds) {
    asm volatile(
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to),
        "r"(shared_address(from)), "r"(bytes)
        : "memory");
  } else {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to),
                 "r"(shared_address(from)), "r"(bytes)
                 : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Until this thread's sends have left shared memory, and until they have arrived.
DEVICE void wait_for_sends_to_leave() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
DEVICE void wait_for_sends() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// Orders this thread's ordinary accesses to global memory with its sends.
DEVICE void fence_sends() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

}  // namespace tilewright::kernel
