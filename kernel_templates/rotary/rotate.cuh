// The rotation of a thread's vectors of channels, rounded as eager PyTorch rounds it.
#pragma once

#include "rotary/columns.cuh"

namespace tilewright::kernel {

// The angles by which the first and the second channels of some pairs rotate.
template <bool kIsFloat>
struct CosSin {
  Vector<kIsFloat> cos[2], sin[2];
};

// The rotation that takes the gradient of the output to that of the input.
template <bool kIsFloat>
DEVICE CosSin<kIsFloat> transposed(const CosSin<kIsFloat>& by) {
  CosSin<kIsFloat> turned = by;
#pragma unroll
  for (int i = 0; i < 2 * kVector; ++i) {
    const auto sin = by.sin[1 - i / kVector].at[i % kVector];
    if constexpr (kIsFloat) {
      turned.sin[i / kVector].at[i % kVector] = -sin;
    } else {
      turned.sin[i / kVector].at[i % kVector] = sin ^ 0x8000;
    }
  }
  return turned;
}

// Rounds each product and sum to 16 bits, as eager PyTorch does. All go through fma, since sm_80
// has no other bf16 arithmetic.
DEVICE void rotate(Vector<false>& x, Vector<false>& y, const CosSin<false>& by) {
  constexpr u32 kSigns = 0x80008000;  // also two minus zeros, which leave any product as it is
  constexpr u32 kOnes = kElement == Half::fp16 ? 0x3c003c00 : 0x3f803f80;
#pragma unroll
  for (int i = 0; i < kVector; i += 2) {
    const int next = min(i + 1, kVector - 1);
    const auto pair = [&](const Vector<false>& v) { return v.at[i] | u32(v.at[next]) << 16; };
    const auto product = [&](const auto& a, const auto& b) {
      return fma_pairs<kElement>(pair(a), pair(b), kSigns);
    };
    const u32 new_x =
        fma_pairs<kElement>(product(y, by.sin[0]), kOnes | kSigns, product(x, by.cos[0]));
    const u32 new_y = fma_pairs<kElement>(product(y, by.cos[1]), kOnes, product(x, by.sin[1]));
    x.at[i] = new_x, x.at[next] = new_x >> 16;
    y.at[i] = new_y, y.at[next] = new_y >> 16;
  }
}

// With fp32 tables, products and sums are rounded to fp32, never fused, and the result once more.
DEVICE void rotate(Channels& x, Channels& y, const CosSin<true>& by) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const float a = to_float(x.at[i]), b = to_float(y.at[i]);
    assign(x.at[i], __fsub_rn(__fmul_rn(a, by.cos[0].at[i]), __fmul_rn(b, by.sin[0].at[i])));
    assign(y.at[i], __fadd_rn(__fmul_rn(a, by.sin[1].at[i]), __fmul_rn(b, by.cos[1].at[i])));
  }
}

DEVICE void rotate_column(Channels (&both)[2], const CosSin<kFp32Tables>& by) {
  if (kInterleaved) deinterleave(both);
  rotate(both[0], both[1], by);
  if (kInterleaved) interleave(both);
}

}  // namespace tilewright::kernel
