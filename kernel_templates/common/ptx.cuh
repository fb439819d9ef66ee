// Instructions that every template may use, from sm_80 on.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

constexpr u32 kWholeWarp = ~0U;

DEVICE int lane_index() { return threadIdx.x % 32; }

// The shuffle tells the compiler that the whole warp agrees, so it can use uniform registers.
DEVICE int warp_index() { return __shfl_sync(kWholeWarp, threadIdx.x / 32, 0); }

// From sm_90 on, a kernel's launch and set-up overlap the end of the one before it in the stream.
DEVICE void let_later_kernels_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE float minus_infinity() { return __uint_as_float(0xff800000); }

DEVICE float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Two floats as fp16 or bf16, rounded to nearest.
DEVICE u32 narrow(float low, float high) {
  u32 pair;
  if constexpr (kFp16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

DEVICE float widen(u16 bits) {
  if constexpr (kFp16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  } else {
    return __uint_as_float(u32(bits) << 16);
  }
}

}  // namespace tilewright::kernel
