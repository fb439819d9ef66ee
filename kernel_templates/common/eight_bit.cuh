// How queries, keys and values look in 8 bits.
#pragma once

#include "attention/quantized_parameters.cuh"
#include "common/fragments.cuh"

namespace tilewright::kernel {

static_assert(kHeadDim == 64 || kHeadDim == 128);

// A matrix of bytes is stored eight rows at a time, as columns of 16-byte chunks. Such a column is
// one line of shared memory, which ldmatrix and wgmma read without a swizzle, and a block is one
// plain copy.
template <int kColumns>
DEVICE constexpr int chunk_offset(int row, int chunk) {
  return row / 8 * 8 * kColumns + (chunk * 8 + row % 8) * 16;
}

// A row a key. Keys 2t and 2t + 1 of every eight share scale t, as thread t of a row has their
// scores.
struct alignas(QuantizedParameters::kScaleBytes) KeyBlock {
  char codes[kKeys * kHeadDim];
  float scales[4];
};

// A row a channel, as 8-bit products cannot transpose. A chunk's keys are in the order in which
// threads hold their scores, so weights need no shuffle.
struct alignas(128) ValueBlock {
  char codes[kHeadDim * kKeys];

  static DEVICE constexpr int key_at(int byte) {
    return byte / 4 * 2 + byte % 2 + byte % 4 / 2 * 8;
  }
};

// The left operand of a product, in 8 bits: four registers for each step of 32 columns.
template <int kColumns>
using ByteOperand = u32[kColumns / 32][4];

constexpr float kLargestFp8 = 448;

// The first value lands in the lowest byte.
DEVICE u32 to_fp8(float a, float b, float c, float d) {
  u32 codes = 0;
#if __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
      : "=r"(codes)
      : "f"(a), "f"(b), "f"(c), "f"(d));
#endif
  return codes;
}

// Unlike fmaxf, it keeps a NaN, which must reach the output though no integer can carry it.
DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Turns magnitudes up to `largest` into codes up to `largest_code`. Its inverse is finite.
DEVICE float scale_for(float largest, float largest_code) {
  return max_or_nan(largest * (1 / largest_code), 0x1p-126F);
}

DEVICE void widen(uint4 chunk, float* to) {
  const u32 pairs[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) to[i] = widen(u16(pairs[i / 2] >> i % 2 * 16));
}

// A quarter of a query or a key: every fourth chunk of 8 channels. Four neighbouring threads hold
// a row. Queries and keys are rotated and ordered alike, which leaves their products as they were.
struct RowQuarter {
  static constexpr int kSize = kHeadDim / 4;

  struct Chunks {
    uint4 chunks[kSize / 8];
  };

  float values[kSize];

  static DEVICE int channel_of(int i) { return i / 8 * 32 + lane_index() % 4 * 8 + i % 8; }

  // A row that is not present is zeros, and is not read.
  static DEVICE Chunks load(const char* row, bool is_present) {
    Chunks loaded = {};
#pragma unroll
    for (int i = 0; i < kSize; i += 8) {
      if (is_present)
        loaded.chunks[i / 8] = *reinterpret_cast<const uint4*>(row + 2 * channel_of(i));
    }
    return loaded;
  }

  DEVICE explicit RowQuarter(const Chunks& loaded) {
#pragma unroll
    for (int i = 0; i < kSize; i += 8) widen(loaded.chunks[i / 8], values + i);
  }

  // A Hadamard transform spreads an outlying channel over many, so it costs the others fewer bits.
  // Without the fixed signs, a row of equal values would be gathered into one. Each value is first
  // divided by kSize, so that no sum overflows: a product of two rows shrinks by kSize.
  DEVICE void rotate() {
    constexpr u32 kSigns = 0x9e3779b9;
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] *= ((kSigns >> i & 1) != 0 ? -1.0F : 1.0F) / kSize;
#pragma unroll
    for (int stride = 1; stride < kSize; stride *= 2) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if ((i & stride) != 0) continue;
        const float a = values[i], b = values[i + stride];
        values[i] = a + b, values[i + stride] = a - b;
      }
    }
  }

  // The largest magnitude among `kLanes` neighbouring threads.
  template <int kLanes>
  DEVICE float largest() const {
    float found = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) found = max_or_nan(found, fabsf(values[i]));
#pragma unroll
    for (int apart = 1; apart < kLanes; apart *= 2) {
      found = max_or_nan(found, __shfl_xor_sync(kWholeWarp, found, apart));
    }
    return found;
  }

  // This thread's four bytes of a chunk of codes. The addition rounds, and leaves an integer in the
  // low bits, at four times a conversion's speed.
  DEVICE u32 codes(int chunk, float inverse_scale) const {
    u32 bits[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      bits[i] = __float_as_uint(fmaf(values[4 * chunk + i], inverse_scale, 0x1.8p23F));
    }
    return __byte_perm(__byte_perm(bits[0], bits[1], 0x40), __byte_perm(bits[2], bits[3], 0x40),
                       0x5410);
  }
};

}  // namespace tilewright::kernel
