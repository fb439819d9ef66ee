// Each tile adds its share of dQ to a slab's sums, in fp32. A share is transposed, as the product
// K^T dS^T leaves it, and stays in the order of the warps' registers.
//
// The first tile to reach a slab stores its share, so nothing is zeroed beforehand. A counter holds
// the others back until it has, and under kOrdered, each until its turn.
#pragma once

#include "attention/backward/config.cuh"

namespace tilewright::kernel {

constexpr int kChannelStrips = kHeadDimQkPadded / 16;
constexpr int kSlabFloats = kHeadDimQkPadded * kTileM;

// Without an instruction that adds four floats, a warp's adds are kept to one line each.
constexpr bool kSumsInFours = __CUDA_ARCH__ >= 900;

// Where a warp's four registers lie, for 16 channels and 8 queries.
DEVICE int fragment_offset(int strip, int eight) { return (strip * (kTileM / 8) + eight) * 128; }

DEVICE float* slab_sums(const BackwardParameters& b, int slab) {
  return b.dq_sums + i64(slab) * kSlabFloats;
}

template <int kSize>
DEVICE void write_share(float* to, const float (&share)[kSize], bool adds) {
  const auto for_each = [&](auto write) {
#if __CUDA_ARCH__ >= 900
#pragma unroll
    for (int i = 0; i < kSize; i += 4) {
      write(reinterpret_cast<float4*>(to + 32 * i) + lane_index(),
            float4{share[i], share[i + 1], share[i + 2], share[i + 3]});
    }
#else
#pragma unroll
    for (int i = 0; i < kSize; ++i) write(to + 32 * i + lane_index(), share[i]);
#endif
  };
  if (adds) {
    for_each([](auto* sum, auto value) { add_to(sum, value); });
  } else {
    for_each([](auto* sum, auto value) { *sum = value; });
  }
}

DEVICE float4 read_fragment(const float* from) {
  const int lane = lane_index();
  if constexpr (kSumsInFours) return __ldcs(reinterpret_cast<const float4*>(from) + lane);
  return {from[lane], from[32 + lane], from[64 + lane], from[96 + lane]};
}

// One tile's place in a slab's line. A single thread calls these.
struct Turn {
  int slab, rank;

  DEVICE bool adds() const { return rank > 0; }
  DEVICE bool is_awaited() const { return kOrdered || rank == 0; }

  DEVICE void await(const BackwardParameters& b) const {
    while (rank > 0 && load_acquire(b.turns + slab) < (kOrdered ? rank : 1)) continue;
  }
  // After a barrier with all that wrote the share.
  DEVICE void pass(const BackwardParameters& b) const { increment_release(b.turns + slab); }
};

// One thread calls this.
DEVICE int claim_item(const BackwardParameters& b) { return atomicAdd(b.turns + b.slabs, 1); }

}  // namespace tilewright::kernel
