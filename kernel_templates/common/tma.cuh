// Hopper's barriers in shared memory, and the copy engine that signals them.
#pragma once

#include "attention/parameters.cuh"
#include "common/fragments.cuh"

namespace tilewright::kernel {

// True in one lane of a converged warp.
DEVICE bool elect() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// Orders this thread's ordinary accesses to shared memory with those of TMA and wgmma.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// sync_cluster() publishes only barriers. This adds the thread's stores to its shared memory.
DEVICE void release_to_cluster() {
#if __CUDACC_VER_MAJOR__ >= 13
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
  asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
}

DEVICE void sync_cluster() {
  asm volatile(
      "fence.mbarrier_init.release.cluster;"
      "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
          : "memory");
}

struct Barrier {
  u64 state;

  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals));
  }

  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // At the same barrier of the cluster's block `rank`.
  DEVICE void arrive_at(int rank) {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(this)),
        "r"(rank)
        : "memory");
  }

  DEVICE void arrive_expecting(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  // The loop has no bound: with one, ptxas serialises the products around it.
  DEVICE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }

  // Also sees what other blocks of the cluster wrote, and fenced, before they arrived.
  DEVICE void wait_for_cluster(u32 parity) {
    asm volatile(
        "{ .reg .pred done;"
        "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// A box's corner, past its channel. What lies outside the tensor arrives as zeros.
struct Corner {
  int inner, middle, outer;
};

// L2 policies, as createpolicy encodes evict_first and evict_normal.
enum class Reuse : u64 { once = 0x12f0000000000000, often = 0x1000000000000000 };

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Into the L2. That is safe even while an earlier kernel still writes the tensor.
DEVICE void prefetch_box(const TensorMap& map, int panel, Corner at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(panel * kPanelChannels), "r"(at.inner), "r"(at.middle), "r"(at.outer));
}

// With `kBlocks` above 1, the box lands in each block of the cluster, and signals each one's
// barrier.
template <int kBlocks>
DEVICE void load_box(char* to, Barrier& full, const TensorMap& map, int panel, Corner at,
                     Reuse reuse) {
#define LOAD_BOX(MULTICAST, BLOCKS)                                                           \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" MULTICAST \
      ".L2::cache_hint [%0], [%1, {%3, %4, %5, %6}], [%2], " BLOCKS                           \
      "%7;" ::"r"(shared_address(to)),                                                        \
      "l"(&map), "r"(shared_address(&full)), "r"(panel * kPanelChannels), "r"(at.inner),      \
      "r"(at.middle), "r"(at.outer), "l"(u64(reuse)), "h"(u16((1 << kBlocks) - 1))            \
      : "memory")
  if constexpr (kBlocks == 1) {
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

}  // namespace tilewright::kernel
