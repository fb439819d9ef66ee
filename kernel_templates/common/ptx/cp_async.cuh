// Asynchronous copies from global to shared memory, from sm_80 on.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

// 16 bytes, or zeros without a read. It takes no L2 policy: with one, ptxas 13.0 emits an illegal
// instruction in some configs.
DEVICE void copy_async(u32 to, const char* from, bool is_present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(is_present ? 16 : 0)
               : "memory");
}

// The first `bytes` of 16, and zeros for the rest.
DEVICE void copy_part_async(u32 to, const char* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace tilewright::kernel
