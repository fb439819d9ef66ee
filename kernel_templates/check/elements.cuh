// Reads and writes elements whose type is known only at run time.
#pragma once

#include "check/parameters.cuh"

namespace tilewright::kernel {

DEVICE i64 thread_index() { return i64(blockIdx.x) * kCheckThreads + threadIdx.x; }

DEVICE u16 encode(Type type, float value) {
  u32 half, brain;
  asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(half) : "f"(value));
  asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(brain) : "f"(value));
  return type == Type::fp16 ? half : brain;
}

DEVICE float decode(Type type, u16 bits) {
  float half;
  asm("cvt.f32.f16 %0, %1;" : "=f"(half) : "h"(bits));
  return type == Type::fp16 ? half : __uint_as_float(u32(bits) << 16);
}

DEVICE float round_to(Type type, float value) {
  return type == Type::fp32 ? value : decode(type, encode(type, value));
}

DEVICE float load(Elements from, i64 index) {
  if (from.type == Type::fp32) return static_cast<const float*>(from.data)[index];
  return decode(from.type, static_cast<const u16*>(from.data)[index]);
}

DEVICE void store(Elements to, i64 index, float value) {
  if (to.type == Type::fp32) {
    static_cast<float*>(to.data)[index] = value;
  } else {
    static_cast<u16*>(to.data)[index] = encode(to.type, value);
  }
}

}  // namespace tilewright::kernel
