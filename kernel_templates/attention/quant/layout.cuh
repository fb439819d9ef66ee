// How queries, keys and values look in 8 bits.
#pragma once

#include "attention/config.cuh"
#include "attention/quant/parameters.cuh"
#include "common/tile/byte_tile.cuh"
#include "common/tile/fragments.cuh"

namespace tilewright::kernel {

constexpr int kHeadDim = kHeadDimQk;
static_assert(kHeadDim == kHeadDimV && (kHeadDim == 64 || kHeadDim == 128));

// A row a key. Keys 2t and 2t + 1 of every eight share scale t, as thread t of a row has their
// scores.
struct alignas(QuantizedParameters::kScaleBytes) KeyBlock {
  char bytes[kTileN * kHeadDim];
  float scales[4];
};

// A row a channel, as 8-bit products cannot transpose. A chunk's keys are in the order in which
// threads hold their scores, so weights need no shuffle.
struct alignas(128) ValueBlock {
  char bytes[kHeadDim * kTileN];

  static DEVICE constexpr int key_at(int byte) {
    return byte / 4 * 2 + byte % 2 + byte % 4 / 2 * 8;
  }
};

// A head's keys become (key - key_mean) * key_factor, and its queries query * query_factor. A
// channel's two factors multiply to 1 / kRange, so neither is above 1 and nothing overflows.
struct alignas(16) Smoothing {
  static constexpr float kRange = 16;

  float key_means[kHeadDim], key_factors[kHeadDim], query_factors[kHeadDim];

  static DEVICE Smoothing& of(const QuantizedParameters& parameters, int head) {
    return reinterpret_cast<Smoothing*>(parameters.smoothing)[head];
  }
};
static_assert(sizeof(Smoothing) == QuantizedParameters::kSmoothingRows * kHeadDim * sizeof(float));

// Turns magnitudes up to `largest` into ones up to `limit`. Its inverse is finite. It keeps a NaN,
// which must reach the output though no integer can carry it.
DEVICE float scale_for(float largest, float limit) {
  return max_or_nan(largest * (1 / limit), 0x1p-126F);
}

// A quarter of a query or a key: every fourth chunk of 8 channels. Four neighbouring threads hold
// a row. Queries and keys are transformed and ordered alike, which leaves their products as they
// were.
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
    for (int i = 0; i < kSize; i += 8) widen<kElement>(loaded.chunks[i / 8], values + i);
  }

  // Calls `visit` with each value, and its channel's entry of a row of Smoothing.
  template <class Visit>
  DEVICE void for_each(const float (&row)[kHeadDim], Visit visit) {
#pragma unroll
    for (int i = 0; i < kSize; i += 4) {
      const auto [x, y, z, w] = *reinterpret_cast<const float4*>(row + channel_of(i));
      visit(values[i], x), visit(values[i + 1], y), visit(values[i + 2], z),
          visit(values[i + 3], w);
    }
  }

  DEVICE void scale(const float (&factors)[kHeadDim]) {
    for_each(factors, [](float& value, float factor) { value *= factor; });
  }

  // A Hadamard transform spreads an outlying channel over many, so it costs the others fewer bits.
  // Without the fixed signs, a row of equal values would be gathered into one. Each value is first
  // divided by kSize, so that no sum overflows: a product of two rows shrinks by kSize.
  DEVICE void hadamard() {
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

  // This thread's four bytes of a chunk in INT8. The addition rounds, and leaves an integer in the
  // low bits, at four times a conversion's speed.
  DEVICE u32 to_int8(int chunk, float inverse_scale) const {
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
