// Which weights dropout keeps. That follows from the seed and a weight's place alone, so every
// template and tile agrees, forward and backward. The host compiles this file too.
#pragma once

#include "attention/variants/arguments.cuh"

namespace tilewright::kernel {

struct Dropout {
  const u64* seed;
  u32 threshold;  // the chance of a drop, in steps of 2^-32
  float factor;   // on the weights that are kept

  // A query's own random bits.
  PORTABLE u32 row_bits(RowIndex at) const {
    const u64 head = scramble(*seed + (u64(at.batch) << 32 | u32(at.head)) * 0x9e3779b97f4a7c15);
    return u32(scramble(head + u32(at.query) * 0x9e3779b97f4a7c15) >> 32);
  }

  // Two rounds of multiplying and folding, with the constants of Wellons's lowbias32.
  PORTABLE bool keeps(u32 row_bits, int key) const {
    u32 bits = row_bits + u32(key) * 0x9e3779b9;
    bits = (bits ^ bits >> 16) * 0x7feb352d;
    return (bits ^ bits >> 15) * 0x846ca68b >= threshold;
  }
};

}  // namespace tilewright::kernel
