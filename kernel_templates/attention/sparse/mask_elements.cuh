// The elements of a dense mask.
#pragma once

#include "attention/family/config.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

constexpr bool kAdditiveMask = kMaskBytes > 1;

// Zero-extended.
DEVICE u32 load_mask_element(const char* from) {
  if constexpr (kMaskBytes == 4) return __ldca(reinterpret_cast<const u32*>(from));
  if constexpr (kMaskBytes == 2) return __ldca(reinterpret_cast<const u16*>(from));
  return __ldca(reinterpret_cast<const u8*>(from));
}

// What the element in the lowest bytes adds to a score.
DEVICE float bias_of(u32 bits) {
  if constexpr (kMaskBytes == 4) return __uint_as_float(bits);
  if constexpr (kMaskBytes == 2) return widen<kElement>(u16(bits));
  return u8(bits) != 0 ? 0 : minus_infinity();
}

// The least finite one, with which many programs hide a key.
constexpr float kLeastBias = kMaskBytes != 2          ? -0x1.fffffep127F
                             : kElement == Half::fp16 ? -65504
                                                      : -0x1.fep127F;

}  // namespace tilewright::kernel
