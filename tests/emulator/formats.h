// The narrow floating-point types.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "emulator/ptx.h"

namespace tilewright::emulator {

struct Format {
  int exponent_bits, fraction_bits;

  // From a PTX type, single or paired.
  static Format named(std::string_view type) {
    if (type.starts_with("bf16")) return {8, 7};
    if (type.starts_with("f16")) return {5, 10};
    if (type.starts_with("e4m3")) return {4, 3};
    throw Fault("this type is not emulated");
  }

  [[nodiscard]] int bits() const { return 1 + exponent_bits + fraction_bits; }

  [[nodiscard]] float decode(std::uint32_t code) const {
    const std::uint32_t magnitude = code & (sign() - 1);
    const int exponent = static_cast<int>(magnitude >> fraction_bits);
    const std::uint32_t fraction = (magnitude & (one() - 1)) + (exponent > 0 ? one() : 0);
    float value = std::ldexp(static_cast<float>(fraction), std::max(exponent, 1) - 1 + quantum());
    if (magnitude > largest())
      value = magnitude == sign() - 1 || fraction != one() ? NAN : INFINITY;
    return (code & sign()) != 0 ? -value : value;
  }

  // To nearest. FP8 has no infinity, and saturates.
  [[nodiscard]] std::uint32_t encode(float value) const {
    if (std::isnan(value)) return sign() - 1;
    const double size = std::min<double>(std::abs(value), 0x1p128);
    const int binade = size == 0 ? 0 : std::max(std::ilogb(size) - fraction_bits - quantum(), 0);
    const auto steps = static_cast<std::uint32_t>(std::rint(std::ldexp(size, -quantum() - binade)));
    const std::uint32_t ceiling = bits() == 8 ? largest() : largest() + 1;
    return std::min(binade * one() + steps, ceiling) | (std::signbit(value) ? sign() : 0);
  }

 private:
  [[nodiscard]] std::uint32_t sign() const { return 1U << (bits() - 1); }
  [[nodiscard]] std::uint32_t one() const { return 1U << fraction_bits; }
  [[nodiscard]] std::uint32_t largest() const { return sign() - 1 - (bits() == 8 ? 1 : one()); }
  // The exponent of the smallest step.
  [[nodiscard]] int quantum() const { return 2 - (1 << (exponent_bits - 1)) - fraction_bits; }
};

}  // namespace tilewright::emulator
