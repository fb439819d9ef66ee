// A tile of 16-bit values in shared memory. It is panels of 64 channels. A panel's row is eight
// chunks of 16 bytes, in the order of TMA's 128-byte swizzle, which frees ldmatrix of bank
// conflicts.
#pragma once

#include "common/ptx/cp_async.cuh"
#include "common/ptx/ldmatrix.cuh"
#include "common/tile/fragments.cuh"

namespace tilewright::kernel {

constexpr int kPanelChannels = 64;
constexpr int kPanelRowBytes = 128;

template <int kRows, int kChannels>
struct alignas(1024) SharedTile {
  static constexpr int kPanels = ceil_div(kChannels, kPanelChannels);
  static constexpr int kPanelBytes = kRows * kPanelRowBytes;

  char panels[kPanels][kPanelBytes];
};

DEVICE u32 swizzled(int row, int chunk) { return row * kPanelRowBytes + (chunk ^ row % 8) * 16; }

// From an address in chunk 0 or 1 of a row to the same, `step` times 16 channels on.
template <int kRows>
DEVICE u32 at_step(u32 address, int step) {
  return (address ^ step % 4 * 32) + step / 4 * (kRows * kPanelRowBytes);
}

// The row that this lane names when a warp moves a 16 x 16 operand.
DEVICE u32 operand_offset() { return swizzled(lane_index() % 16, lane_index() / 16); }

// Writes 16 x 16 values to columns from 16 * `step` of a 16-row panel.
DEVICE void store_operand(u32 panel, int step, const u32 (&from)[4]) {
#if __CUDA_ARCH__ >= 900
  store_matrices(at_step<16>(panel + operand_offset(), step), from);
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    store_shared<4>(panel + swizzled(row_of_half(i % 2), 2 * step + i / 2) + 2 * lane_column(),
                    from[i]);
  }
#endif
}

// Fills tiles by cp.async, in passes. In each, eight threads copy a row.
template <int kThreads>
struct TileCopy {
  static constexpr int kRowsPerPass = kThreads / 8;

  static DEVICE int row() { return threadIdx.x / 8; }

  // Rows outside `present` become zeros, as do those that `address_in_pass` finds absent.
  template <int kRows, int kChannels, class AddressInPass>
  static DEVICE void copy(u32 tile, Span present, AddressInPass address_in_pass) {
    using Tile = SharedTile<kRows, kChannels>;
    static_assert(kRows % kRowsPerPass == 0);
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int pass = 0; pass < kRows / kRowsPerPass; ++pass) {
      bool is_present =
          row() >= present.begin - pass * kRowsPerPass && row() < present.end - pass * kRowsPerPass;
      const char* from = address_in_pass(pass, is_present) + 16 * chunk;
      const u32 to = tile + swizzled(row() + pass * kRowsPerPass % 8, chunk) +
                     pass * kRowsPerPass / 8 * 8 * kPanelRowBytes;
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel) {
        copy_async(to + panel * Tile::kPanelBytes, from + panel * kPanelRowBytes,
                   is_present && 8 * panel + chunk < kChannels / 8);
      }
    }
  }
};

}  // namespace tilewright::kernel
