// Passes an unfinished tile from one CTA to the next, which goes on from the very same registers.
// Unlike the usual stream-K it has no reduction, so an exact result has the same bits wherever the
// scheduler cuts a tile.
#pragma once

#include "attention/softmax.cuh"

namespace tilewright::kernel {

struct StreamKPartial {
  static constexpr int kOutputVectors = kOwnChannels / 8;
  static_assert(!kStreamK ||
                kPartialBytes == kTileM / 16 * (kOutputVectors + 1) * 32 * sizeof(float4));

  const StreamKParameters& where;
  int cta;  // the one that hands over

  // `warp_tile` counts the tile's rows in sixteens.
  DEVICE float4* vectors(int warp_tile) const {
    return reinterpret_cast<float4*>(where.partials + i64(cta) * kPartialBytes) +
           warp_tile * (kOutputVectors + 1) * 32 + lane_index();
  }

  DEVICE void save(const RowState& state, int warp_tile) const {
    float4* to = vectors(warp_tile);
    const Softmax& softmax = state.softmax;
    __stcg(to, {softmax.row_max[0], softmax.row_max[1], softmax.sum[0], softmax.sum[1]});
#pragma unroll
    for (int i = 0; i < kOutputVectors; ++i) {
      const float* from = state.output + 4 * i;
      __stcg(to + 32 * (i + 1), {from[0], from[1], from[2], from[3]});
    }
  }

  DEVICE void restore(RowState& state, int warp_tile) const {
    const float4* from = vectors(warp_tile);
    const float4 statistics = __ldcg(from);
    state.softmax.row_max[0] = statistics.x, state.softmax.row_max[1] = statistics.y;
    state.softmax.sum[0] = statistics.z, state.softmax.sum[1] = statistics.w;
#pragma unroll
    for (int i = 0; i < kOutputVectors; ++i) {
      const float4 values = __ldcg(from + 32 * (i + 1));
      float* to = state.output + 4 * i;
      to[0] = values.x, to[1] = values.y, to[2] = values.z, to[3] = values.w;
    }
  }

  // One thread calls this, after a barrier with all that saved.
  DEVICE void announce() const { store_release(where.flags + cta, where.nonce); }

  // One thread calls this, before a barrier with all that restore.
  DEVICE void await() const {
    while (load_acquire(where.flags + cta) != where.nonce) continue;
    where.flags[cta] = 0;
  }
};

}  // namespace tilewright::kernel
