// Warps, dependent launches, and single instructions of arithmetic and memory, from sm_80 on.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

constexpr u32 kWholeWarp = ~0U;

DEVICE int lane_index() { return threadIdx.x % 32; }

// The shuffle tells the compiler that the whole warp agrees, so it can use uniform registers.
DEVICE int warp_index() { return __shfl_sync(kWholeWarp, threadIdx.x / 32, 0); }

// The lanes that have something to add to a list of `count` learn their places, in order.
DEVICE int append(int& count, bool has_one) {
  const u32 adding = __ballot_sync(kWholeWarp, has_one);
  const int place = count + __popc(adding & ((1U << lane_index()) - 1));
  count += __popc(adding);
  return place;
}

// Programmatic dependent launch, from sm_90 on: a kernel's launch and set-up overlap the end of the
// one before it in the stream.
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

DEVICE float reciprocal_fast(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Unlike fmaxf, it keeps a NaN.
DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Keeps the compiler from moving any use of `values` across this point.
template <int kSize>
DEVICE void fence_operand(float (&values)[kSize]) {
#pragma unroll
  for (int i = 0; i < kSize; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <class Integer, int kSize>
DEVICE void fence_operand(Integer (&values)[kSize]) {
#pragma unroll
  for (int i = 0; i < kSize; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

// Has `value` computed by this point.
DEVICE void fence_operand(float& value) { asm volatile("" : "+f"(value)); }
DEVICE void fence_operand(int& value) { asm volatile("" : "+r"(value)); }

// Barrier 0 is __syncthreads(). `kThreads` counts those that wait and those that only arrive.
template <int kThreads>
DEVICE void named_barrier_sync(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}

template <int kThreads>
DEVICE void named_barrier_arrive(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE void prefetch_to_l2(const char* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

DEVICE void prefetch_to_l1(const void* line) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(line));
}

// A chunk is 16 bytes.
DEVICE uint4 load_shared_chunk(u32 address) {
  uint4 chunk;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(address)
               : "memory");
  return chunk;
}

// Zero-extended.
template <int kBytes>
DEVICE u32 load_shared(u32 address) {
  u32 bits;
  if constexpr (kBytes == 1) {
    asm volatile("ld.shared.u8 %0, [%1];" : "=r"(bits) : "r"(address) : "memory");
  } else if constexpr (kBytes == 2) {
    asm volatile("ld.shared.u16 %0, [%1];" : "=r"(bits) : "r"(address) : "memory");
  } else {
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(bits) : "r"(address) : "memory");
  }
  return bits;
}

template <int kBytes>
DEVICE void store_shared(u32 address, u32 bits) {
  if constexpr (kBytes == 1) {
    asm volatile("st.shared.u8 [%0], %1;" ::"r"(address), "r"(bits) : "memory");
  } else if constexpr (kBytes == 2) {
    asm volatile("st.shared.u16 [%0], %1;" ::"r"(address), "r"(bits) : "memory");
  } else {
    asm volatile("st.shared.u32 [%0], %1;" ::"r"(address), "r"(bits) : "memory");
  }
}

// With an `if`, the compiler would branch around each store and its address.
DEVICE void store_chunk_if(bool condition, char* to, uint4 chunk) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          u32(condition)),
      "l"(to), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w)
      : "memory");
}

DEVICE void store_words_if(bool condition, char* to, u32 first, u32 second) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(
                   u32(condition)),
               "l"(to), "r"(first), "r"(second)
               : "memory");
}

DEVICE void store_release(u64* to, u64 value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

DEVICE u64 load_acquire(const u64* from) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

DEVICE int load_acquire(const int* from) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

DEVICE void increment_release(int* count) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(count) : "memory");
}

// Atomic, and nothing waits for the result.
DEVICE void add_to(float* sum, float value) {
  asm volatile("red.relaxed.gpu.global.add.f32 [%0], %1;" ::"l"(sum), "f"(value) : "memory");
}

#if __CUDA_ARCH__ >= 900
DEVICE void add_to(float4* sums, float4 values) {
  asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(sums),
               "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w)
               : "memory");
}
#endif

// Gives each of `kLanes` neighbouring lanes their sum.
template <int kLanes = 32>
DEVICE float sum_over_lanes(float value) {
#pragma unroll
  for (int apart = kLanes / 2; apart > 0; apart /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, apart);
  }
  return value;
}

// Of a condition that the whole warp shares. Behind it the compiler can still use uniform
// registers.
DEVICE bool is_uniformly(bool condition) { return __any_sync(kWholeWarp, condition); }

}  // namespace tilewright::kernel
