// How tiles lie in registers and in shared memory. mma.sync and wgmma agree on both.
#pragma once

#include "common/ptx.cuh"

namespace tilewright::kernel {

// A warp holds 16 rows, and each of its threads parts of two: `lane / 4` and 8 below it.
template <int kColumns>
using Accumulator = float[kColumns / 2];

DEVICE constexpr int half_of(int element) { return element / 2 % 2; }
DEVICE int row_of_half(int half) { return lane_index() / 4 + 8 * half; }

// An element's column is the sum of these two.
DEVICE constexpr int column_of(int element) { return element / 4 * 8 + element % 2; }
DEVICE int lane_column() { return lane_index() % 4 * 2; }

// The left operand of a product, in 16 bits: four registers for each step of 16 columns.
template <int kColumns>
using Operand = u32[kColumns / 16][4];

template <int kSize>
DEVICE void narrow(const float (&from)[kSize], u32 (&to)[kSize / 8][4]) {
#pragma unroll
  for (int i = 0; i < kSize / 2; ++i) to[i / 4][i % 4] = narrow(from[2 * i], from[2 * i + 1]);
}

// Keeps the compiler from moving any use of `values` across this point.
template <int kSize>
DEVICE void pin(float (&values)[kSize]) {
#pragma unroll
  for (int i = 0; i < kSize; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int kSize>
DEVICE void pin(int (&values)[kSize]) {
#pragma unroll
  for (int i = 0; i < kSize; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

// In shared memory, a tile is panels of 64 channels. A panel's row is eight chunks of 16 bytes, in
// the order of TMA's 128-byte swizzle, which frees ldmatrix of bank conflicts.
constexpr int kPanelChannels = 64;
constexpr int kPanelRowBytes = 128;

template <int kTileRows>
struct alignas(1024) SharedTile {
  static constexpr int kPanelBytes = kTileRows * kPanelRowBytes;
  char panels[kPanels][kPanelBytes];
};

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE u32 swizzled(int row, int chunk) { return row * kPanelRowBytes + (chunk ^ row % 8) * 16; }

// From an address in chunk 0 or 1 of a row to the same, `step` times 16 channels on.
template <int kTileRows>
DEVICE u32 at_step(u32 address, int step) {
  return (address ^ step % 4 * 32) + step / 4 * SharedTile<kTileRows>::kPanelBytes;
}

// The row that this lane names when a warp moves a 16 x 16 operand.
DEVICE u32 operand_offset() { return swizzled(lane_index() % 16, lane_index() / 16); }

DEVICE void load_matrices(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

DEVICE void load_transposed_matrices(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

// Writes 16 x 16 values to columns from 16 * `step` of a 16-row panel.
DEVICE void store_matrices(u32 panel, int step, const u32 (&from)[4]) {
#if __CUDA_ARCH__ >= 900
  asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   at_step<16>(panel + operand_offset(), step)),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const u32 address = panel + swizzled(row_of_half(i % 2), 2 * step + i / 2) + 2 * lane_column();
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(from[i]) : "memory");
  }
#endif
}

DEVICE uint4 load_chunk(u32 address) {
  uint4 chunk;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(address)
               : "memory");
  return chunk;
}

}  // namespace tilewright::kernel
