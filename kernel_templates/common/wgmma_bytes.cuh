// Hopper's products of bytes: four warps add 64 x 32 by 32 x N, in INT8 or FP8.
#pragma once

#include "common/eight_bit.cuh"
#include "common/wgmma.cuh"

namespace tilewright::kernel {

// Step `step` of 32 columns of a matrix of bytes in shared memory. It has no swizzle, so both of
// its strides count.
template <int kMatrixRows>
DEVICE u64 byte_descriptor(const char* matrix, int step) {
  constexpr u32 kAddressBits = 0x3fff;
  constexpr u64 kNextChunk = chunk_offset<kMatrixRows>(0, 1) / 16;
  constexpr u64 kNextEightRows = chunk_offset<kMatrixRows>(8, 0) / 16;
  const u32 first = (shared_address(matrix) / 16 & kAddressBits) | kNextChunk << 16;
  return (first + chunk_offset<kMatrixRows>(0, 2 * step) / 16) | kNextEightRows << 32;
}

template <int kPending, int kSize>
DEVICE void wgmma_wait(int (&result)[kSize]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
#pragma unroll
  for (int i = 0; i < kSize; ++i) asm volatile("" : "+r"(result[i])::"memory");
}

// d = a x b, or with `adds`, d += a x b. The arguments after N number the six inputs.
// clang-format off
#define DEFINE_BYTE_WGMMA(SUM, TYPES, SIGNS, N, I0, I1, I2, I3, I4, I5)                      \
  DEVICE void wgmma_bytes(SUM (&d)[N / 2], const u32 (&a)[4], u64 b, bool adds) {            \
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %" #I0 ", 0;"                         \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k32." TYPES " {" NAMES_##N "}, "    \
                 "{%" #I1 ",%" #I2 ",%" #I3 ",%" #I4 "}, %" #I5 ", adds" SIGNS "; }"         \
                 : VALUES_##N(d)                                                             \
                 : "r"(u32(adds)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));      \
  }

DEFINE_BYTE_WGMMA(float, "f32.e4m3.e4m3", ", 1, 1", 64, 32, 33, 34, 35, 36, 37)
DEFINE_BYTE_WGMMA(float, "f32.e4m3.e4m3", ", 1, 1", 128, 64, 65, 66, 67, 68, 69)

// From here on, the lists of operands name integers.
#undef EIGHT
#define EIGHT(d, i) "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3]), \
                    "+r"(d[i + 4]), "+r"(d[i + 5]), "+r"(d[i + 6]), "+r"(d[i + 7])
DEFINE_BYTE_WGMMA(int, "s32.s8.s8", "", 64, 32, 33, 34, 35, 36, 37)
DEFINE_BYTE_WGMMA(int, "s32.s8.s8", "", 96, 48, 49, 50, 51, 52, 53)
DEFINE_BYTE_WGMMA(int, "s32.s8.s8", "", 128, 64, 65, 66, 67, 68, 69)
DEFINE_BYTE_WGMMA(int, "s32.s8.s8", "", 160, 80, 81, 82, 83, 84, 85)
DEFINE_BYTE_WGMMA(int, "s32.s8.s8", "", 192, 96, 97, 98, 99, 100, 101)
// clang-format on

}  // namespace tilewright::kernel
