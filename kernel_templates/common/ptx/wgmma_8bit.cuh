// Hopper's products of bytes: a warpgroup adds 64 x 32 by 32 x N, in INT8 or FP8.
#pragma once

#include "common/ptx/wgmma.cuh"
#include "common/tile/byte_tile.cuh"

namespace tilewright::kernel {

// Where a matrix of bytes lies in shared memory. It has no swizzle, so both of its strides count.
template <int kColumns>
struct ByteDescriptor {
  u32 low;

  template <class Matrix>
  static DEVICE ByteDescriptor of(const Matrix* matrices, int index) {
    constexpr u32 kNextChunk = chunk_offset<kColumns>(0, 1) / 16;
    const u32 first = (shared_address(matrices) / 16 & Descriptor::kAddressBits) | kNextChunk << 16;
    return {first + index * u32(sizeof(Matrix) / 16)};
  }

  // At a step of 32 columns.
  DEVICE u64 bits(int step) const {
    constexpr u64 kNextEightRows = chunk_offset<kColumns>(8, 0) / 16;
    return (low + chunk_offset<kColumns>(0, 2 * step) / 16) | kNextEightRows << 32;
  }
};

// clang-format off
// d += a x b. The arguments after N number the five inputs.
#define DEFINE_FP8_WGMMA(N, I0, I1, I2, I3, I4)                                              \
  DEVICE void wgmma_fp8(Accumulator<N>& d, const u32 (&a)[4], u64 b) {                       \
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, 1, 0;"                                \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k32.f32.e4m3.e4m3 {" NAMES_##N "}, "\
                 "{%" #I0 ",%" #I1 ",%" #I2 ",%" #I3 "}, %" #I4 ", adds, 1, 1; }"            \
                 : VALUES_##N(d) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));      \
  }

DEFINE_FP8_WGMMA(64, 32, 33, 34, 35, 36)
DEFINE_FP8_WGMMA(128, 64, 65, 66, 67, 68)

// d += a x b. The arguments after N number the five inputs.
#define DEFINE_INT8_WGMMA(N, I0, I1, I2, I3, I4)                                             \
  DEVICE void wgmma_int8(int (&d)[N / 2], const u32 (&a)[4], u64 b) {                        \
    INT8_PRODUCT(N, "{%" #I0 ",%" #I1 ",%" #I2 ",%" #I3 "}, %" #I4,                          \
                 "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                        \
  }                                                                                          \
  DEVICE void wgmma_int8(int (&d)[N / 2], u64 a, u64 b) {                                    \
    INT8_PRODUCT(N, "%" #I0 ", %" #I1, "l"(a), "l"(b));                                      \
  }
#define INT8_PRODUCT(N, OPERANDS, ...)                                                       \
  asm volatile("{ .reg .pred adds; setp.ne.u32 adds, 1, 0;"                                  \
               "wgmma.mma_async.sync.aligned.m64n" #N "k32.s32.s8.s8 {" NAMES_##N "}, "      \
               OPERANDS ", adds; }" : VALUES_##N(d) : __VA_ARGS__)

// From here on, the lists of operands name integers.
#undef EIGHT
#define EIGHT(d, i) "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3]), \
                    "+r"(d[i + 4]), "+r"(d[i + 5]), "+r"(d[i + 6]), "+r"(d[i + 7])
DEFINE_INT8_WGMMA(64, 32, 33, 34, 35, 36)
DEFINE_INT8_WGMMA(80, 40, 41, 42, 43, 44)
DEFINE_INT8_WGMMA(96, 48, 49, 50, 51, 52)
DEFINE_INT8_WGMMA(128, 64, 65, 66, 67, 68)
DEFINE_INT8_WGMMA(160, 80, 81, 82, 83, 84)
DEFINE_INT8_WGMMA(192, 96, 97, 98, 99, 100)
DEFINE_INT8_WGMMA(224, 112, 113, 114, 115, 116)
// clang-format on

}  // namespace tilewright::kernel
