// Passes a cut tile from one block to the next, which goes on from the very same registers. So an
// exact result has the same bits wherever a tile is cut.
#pragma once

#include "common/softmax.cuh"

namespace tilewright::kernel {

struct Handover {
  static constexpr int kOutputVectors = kChannels / 8;
  static_assert(kHandoverBytes == kRows / 16 * (kOutputVectors + 1) * 32 * sizeof(float4));

  const HandoverParameters& where;
  int block;  // the one that hands over

  // `strip` counts the tile's rows in sixteens.
  DEVICE float4* vectors(int strip) const {
    return reinterpret_cast<float4*>(where.states + i64(block) * kHandoverBytes) +
           strip * (kOutputVectors + 1) * 32 + lane_index();
  }

  DEVICE void save(const RowState& state, int strip) const {
    float4* to = vectors(strip);
    const Softmax& softmax = state.softmax;
    __stcg(to, {softmax.top[0], softmax.top[1], softmax.sum[0], softmax.sum[1]});
#pragma unroll
    for (int i = 0; i < kOutputVectors; ++i) {
      const float* from = state.output + 4 * i;
      __stcg(to + 32 * (i + 1), {from[0], from[1], from[2], from[3]});
    }
  }

  DEVICE void restore(RowState& state, int strip) const {
    const float4* from = vectors(strip);
    const float4 statistics = __ldcg(from);
    state.softmax.top[0] = statistics.x, state.softmax.top[1] = statistics.y;
    state.softmax.sum[0] = statistics.z, state.softmax.sum[1] = statistics.w;
#pragma unroll
    for (int i = 0; i < kOutputVectors; ++i) {
      const float4 values = __ldcg(from + 32 * (i + 1));
      float* to = state.output + 4 * i;
      to[0] = values.x, to[1] = values.y, to[2] = values.z, to[3] = values.w;
    }
  }

  // One thread calls this, after a barrier with all that saved.
  DEVICE void announce() const {
    asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(where.flags + block), "l"(where.nonce)
                 : "memory");
  }

  // One thread calls this, before a barrier with all that restore.
  DEVICE void await() const {
    u64 flag;
    do {
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                   : "=l"(flag)
                   : "l"(where.flags + block)
                   : "memory");
    } while (flag != where.nonce);
    where.flags[block] = 0;
  }
};

}  // namespace tilewright::kernel
