// Sorts a dense mask's cells of 64 x 64 into hidden, plain and mixed ones.
//
// The dtype's least value is not minus infinity: a row that has nothing else weighs those keys
// evenly. So a cell of it is faint, and is skipped only by rows that have an anchor, a key that
// outweighs it wholly.
#pragma once

#include "attention/sparse/mask_elements.cuh"

namespace tilewright::kernel {

enum CellFlag : u32 {
  kShows = 1,       // some element is above the least value
  kFaint = 2,       // some element is the least value
  kAlters = 4,      // some element is not 0, or not true
  kUnanchored = 8,  // some row may have no element far above the least value
};

constexpr int kCellSide = MaskParameters::kCellSide;

#if HAS_MASK
struct Cell {
  const char* corner;
  int rows, keys;  // in the mask
};

// The flags of this thread's share, of which the cell's are the union. A load is kVector elements.
template <int kVector>
DEVICE u32 survey_cell(const Cell& cell, const Matrices& mask) {
  constexpr int kLanes = min(kCellSide / kVector, 32);  // of a row
  constexpr int kRowsAtOnce = MaskParameters::kThreads / kLanes;
  constexpr u32 kRowLanes = kWholeWarp >> (32 - kLanes);
  float least = 0, most = minus_infinity();
  bool has_anchors = true;
#pragma unroll 8
  for (int pass = 0; pass < kCellSide / kRowsAtOnce; ++pass) {
    // Past the mask's edge a thread reads the last row or key again.
    const int row = min(pass * kRowsAtOnce + threadIdx.x / kLanes, cell.rows - 1);
    const char* start = cell.corner + row * mask.row_stride;
    float row_most = minus_infinity();
    const auto see = [&](u32 bits) {
      least = fminf(least, bias_of(bits)), row_most = max_or_nan(row_most, bias_of(bits));
    };
    if constexpr (kVector > 1) {
      const uint4 chunk = reinterpret_cast<const uint4*>(start)[threadIdx.x % kLanes];
      const u32 words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
      for (int byte = 0; byte < 16; byte += kMaskBytes) see(words[byte / 4] >> byte % 4 * 8);
    } else {
#pragma unroll
      for (int key = 0; key < kCellSide; key += 32) {
        see(load_mask_element(start + min(key + lane_index(), cell.keys - 1) * mask.column_stride));
      }
    }
    most = max_or_nan(most, row_most);
    if constexpr (kAdditiveMask) {
      const u32 anchored = __ballot_sync(kWholeWarp, row_most > kLeastBias / 2);
      has_anchors &= (anchored >> lane_index() / kLanes * kLanes & kRowLanes) != 0;
    }
  }
  // A NaN shows, and alters.
  return (most <= kLeastBias ? 0 : kShows) | (most == kLeastBias ? kFaint : 0) |
         (least == 0 && most <= 0 ? 0 : kAlters) | (has_anchors ? 0 : kUnanchored);
}

// A CTA for each cell.
extern "C" __global__ __launch_bounds__(MaskParameters::kThreads) void sort_cells(
    const __grid_constant__ WorkParameters p) {
  __shared__ u32 found[MaskParameters::kThreads / 32];
  const MaskParameters& mask = p.mask;
  const auto [batch, head, row] = mask.cell_rows.index(mask.cell_columns.quotient(blockIdx.x));
  const int column = mask.cell_columns.remainder(blockIdx.x);
  const Cell cell{mask.values.at(batch, head, row * kCellSide, column * kCellSide),
                  mask.queries - row * kCellSide, mask.keys - column * kCellSide};
  u8& flags = *reinterpret_cast<u8*>(mask.cells.at(batch, head, row, column));
  let_later_kernels_start();
  wait_for_earlier_kernels();

  // One element tells that a bias is mixed. Anchors are sought where a causal mask has them.
  if (kAdditiveMask && column != 0 && column != row) {
    const float first = bias_of(load_mask_element(cell.corner));
    if (first != 0 && first > kLeastBias) {
      if (threadIdx.x == 0) flags = kShows | kAlters | kUnanchored;
      return;
    }
  }
  const bool has_chunks = mask.values.column_stride == kMaskBytes && cell.keys >= kCellSide &&
                          (u64(cell.corner) | u64(mask.values.row_stride)) % 16 == 0;
  const u32 mine = has_chunks ? survey_cell<16 / kMaskBytes>(cell, mask.values)
                              : survey_cell<1>(cell, mask.values);
  const u32 warps = __reduce_or_sync(kWholeWarp, mine);
  if (lane_index() == 0) found[threadIdx.x / 32] = warps;
  __syncthreads();
  if (threadIdx.x == 0) flags = found[0] | found[1] | found[2] | found[3];
}
#endif

}  // namespace tilewright::kernel
