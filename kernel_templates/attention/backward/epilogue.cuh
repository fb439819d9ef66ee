// Writes a warp's finished dK and dV.
#pragma once

#include "attention/backward/sequence.cuh"

namespace tilewright::kernel {

struct KvGradients {
  Accumulator<kKeyChannels> keys = {};
  Accumulator<kValueChannels> values = {};
};

// A partial's row is a key's dK and then its dV, both without their factors.
constexpr int kPartialRowFloats = kStoredQk + kStoredV;

DEVICE float* partial_row(const BackwardParameters& b, int partial, int row) {
  return b.partials + (i64(partial) * kTileN + row) * kPartialRowFloats;
}

DEVICE float value_factor(const AttentionParameters& p) { return kDropout ? p.dropout.factor : 1; }

template <int kSize>
DEVICE void save_partial(float* row, const float (&sums)[kSize]) {
#pragma unroll
  for (int i = 0; i < kSize; i += 2) {
    *reinterpret_cast<float2*>(row + 8 * half_of(i) * kPartialRowFloats + column_of(i) +
                               lane_column()) = {sums[i], sums[i + 1]};
  }
}

// Neighbouring lanes trade pairs of channels, so that a row's four stores fill a sector.
template <int kHeadDim, int kSize>
DEVICE void store_rows(const Rows& to, const KeyTile& tile, int strip, int first_channel,
                       const float (&sums)[kSize], float factor) {
  const bool is_odd = lane_index() % 2 != 0;
  first_channel += (is_odd ? 8 : 0) + (lane_column() & 4);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = 16 * strip + row_of_half(half);
    const bool is_present = tile.first_key() + row < tile.sequence.key_slots;
    char* start = tile.address(to, row) + 2 * first_channel;
#pragma unroll
    for (int step = 0; step < kSize / 8; ++step) {
      const float* from = sums + 8 * step + 2 * half;
      const u32 low = narrow<kElement>(from[0] * factor, from[1] * factor);
      const u32 high = narrow<kElement>(from[4] * factor, from[5] * factor);
      const u32 traded = __shfl_xor_sync(kWholeWarp, is_odd ? low : high, 1);
      const bool is_inside =
          kHeadDim == 2 * kSize * (kWide ? 2 : 1) || first_channel + 16 * step < kHeadDim;
      store_words_if(is_present && is_inside, start + 32 * step, is_odd ? traded : low,
                     is_odd ? high : traded);
    }
  }
}

// `side` is which half of a wide head's channels the warp has.
DEVICE void store_gradients(const KvGradients& sums, const BackwardParameters& b,
                            const KeyTile& tile, int strip, int side) {
  if (tile.partial >= 0) {
    float* row = partial_row(b, tile.partial, 16 * strip + row_of_half(0));
    save_partial(row + kStoredQk + side * kValueChannels, sums.values);
    save_partial(row + side * kKeyChannels, sums.keys);
    return;
  }
  const Gradients& g = b.gradients;
  store_rows<kHeadDimV>(g.dv, tile, strip, side * kValueChannels, sums.values,
                        value_factor(b.attention));
  store_rows<kHeadDimQk>(g.dk, tile, strip, side * kKeyChannels, sums.keys, b.attention.scale);
}

}  // namespace tilewright::kernel
