// Adds e4m3 to the types of common/elements.cuh, in arithmetic that no template shares.
#pragma once

#include "common/elements.cuh"

namespace tilewright::kernel {

DEVICE bool is_real(Type type) { return type <= Type::fp32 || type == Type::fp8; }

DEVICE float load_any(Elements from, i64 index) {
  if (from.type != Type::fp8) return load(from, index);
  const int code = static_cast<const u8*>(from.data)[index];
  const int exponent = code >> 3 & 15, mantissa = code & 7;
  const float size = (exponent == 0 ? mantissa : (8 + mantissa) << (exponent - 1)) * 0x1p-9F;
  return (code & 0x7f) == 0x7f ? __uint_as_float(0x7fffffff) : code < 0x80 ? size : -size;
}

DEVICE void store_any(Elements to, i64 index, float value) {
  if (to.type != Type::fp8) return store(to, index, value);
  float steps = fminf(fabsf(value), kLargestFp8) * 512;
  int exponent = 0;
  for (; steps >= 16; steps *= 0.5F) ++exponent;
  static_cast<u8*>(to.data)[index] =
      value != value ? 0x7f : (8 * exponent + __float2int_rn(steps)) | (value < 0 ? 0x80 : 0);
}

}  // namespace tilewright::kernel
