// Floats of 16 and 8 bits, held as their bits.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

enum class Half { bf16, fp16 };

// Two floats in one register, rounded to nearest.
template <Half kType>
DEVICE u32 narrow(float low, float high) {
  u32 pair;
  if constexpr (kType == Half::fp16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <Half kType>
DEVICE float widen(u16 bits) {
  if constexpr (kType == Half::fp16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  } else {
    return __uint_as_float(u32(bits) << 16);
  }
}

// The eight values of a chunk.
template <Half kType>
DEVICE void widen(uint4 chunk, float* to) {
  const u32 pairs[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) to[i] = widen<kType>(u16(pairs[i / 2] >> i % 2 * 16));
}

// One rounding of a * b + c, on two values at once.
template <Half kType>
DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (kType == Half::fp16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

constexpr float kLargestFp8 = 448;

// To e4m3, rounded to nearest, and no larger than kLargestFp8. The first value lands in the lowest
// byte.
DEVICE u32 to_fp8(float a, float b, float c, float d) {
  u32 codes = 0;
#if __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
      : "=r"(codes)
      : "f"(a), "f"(b), "f"(c), "f"(d));
#else
  const auto code_of = [](float value) -> u32 {
    const float size = fminf(fabsf(value), kLargestFp8);
    const u32 bits = __float_as_uint(size) - (120 << 23);
    const u32 normal = (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
    const u32 code = size < 0x1p-6F ? __float2int_rn(size * 512) : normal;
    return value != value ? 0x7f : code | (__float_as_uint(value) >> 31 << 7);
  };
  codes = code_of(a) | code_of(b) << 8 | code_of(c) << 16 | code_of(d) << 24;
#endif
  return codes;
}

// Bytes kLow and kHigh of `codes`, from e4m3 to a pair of 16-bit floats. Nothing is rounded.
template <Half kType, int kLow, int kHigh>
DEVICE u32 widen_fp8(u32 codes) {
#if __CUDA_ARCH__ >= 890
  u32 pair;
  const u16 two = __byte_perm(codes, 0, kLow | kHigh << 4);
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(two));
  if constexpr (kType == Half::fp16) return pair;
  return __byte_perm(__float_as_uint(widen<Half::fp16>(u16(pair))),
                     __float_as_uint(widen<Half::fp16>(u16(pair >> 16))), 0x7632);
#else
  // The bits go where the wider type has them, and a product mends the exponent's bias.
  constexpr bool kIsFp16 = kType == Half::fp16;
  constexpr u32 kBoth = 0x10001, kShift = kIsFp16 ? 7 : 4;
  const u32 spread = __byte_perm(codes, 0, 0x4040 | kLow | kHigh << 8);
  const u32 size = spread & 0x7f * kBoth, is_nan = (size + kBoth) & 0x80 * kBoth;
  const u32 moved = (size + is_nan * (kIsFp16 ? 1 : 15)) << kShift | (spread << 8 & 0x8000 * kBoth);
  return fma_pairs<kType>(moved, (kIsFp16 ? 0x5c00 : 0x7b80) * kBoth, 0x8000 * kBoth);
#endif
}

}  // namespace tilewright::kernel
