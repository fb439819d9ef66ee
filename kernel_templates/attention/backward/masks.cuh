// The launches that read a call's masks ahead of the main one. They run on the device, so a mask
// may change between a CUDA graph's replays.
#pragma once

#include "attention/backward/steps.cuh"
#include "attention/sparse/block_table.cuh"
#include "attention/sparse/mask_elements.cuh"

namespace tilewright::kernel {

constexpr int kSmallThreads = BackwardParameters::kSmallThreads;

// Past the mask's last row, that row holds.
DEVICE float bias_at(const MaskParameters& mask, RowIndex at, int key) {
  return bias_of(load_mask_element(
      mask.values.at(at.batch, at.head, min(at.query, mask.queries - 1), min(key, mask.keys - 1))));
}

DEVICE u32 block_flags_at(const BlockMaskParameters& mask, RowIndex at, int key) {
  if constexpr (!kBlockMask) return kKept | kAsksVariants;
  return block_flags(*mask.table.at(at.batch, at.head,
                                    min(u32(at.query) / kBlockM, mask.table_rows.rows.value - 1),
                                    min(u32(key) / kBlockN, mask.columns - 1)));
}

// A CTA for each sequence.
extern "C" __global__ __launch_bounds__(kSmallThreads) void span_keys(
    const __grid_constant__ BackwardParameters b) {
  if constexpr (kKeyMask) {
    const KeyMaskParameters& mask = b.attention.key_mask;
    __shared__ int begin, end;
    if (threadIdx.x == 0) begin = mask.keys, end = 0;
    __syncthreads();
    let_later_kernels_start();
    wait_for_earlier_kernels();
    Span found{mask.keys, 0};
    for (int key = threadIdx.x; key < mask.keys; key += kSmallThreads) {
      if (mask.bytes[blockIdx.x * mask.stride + key] != 0) found = {min(found.begin, key), key + 1};
    }
    atomicMin(&begin, found.begin);
    atomicMax(&end, found.end);
    __syncthreads();
    if (threadIdx.x == 0) b.key_spans[blockIdx.x] = {begin, end};
  }
}

#if IS_LISTED
// A cell's Step::flags. One warp runs this.
DEVICE u32 survey_cell(const AttentionParameters& p, RowIndex corner, int first_key) {
  const int strip = lane_index();
  const u32 strips = __reduce_or_sync(
      kWholeWarp, strip < kKeyStrips
                      ? block_flags_at(p.block_mask, corner, first_key + 16 * strip) << 2 * strip
                      : 0);
  if (!kMask || strips == 0) return strips;
  constexpr int kRowsAtOnce = 8;
  bool shows = false, alters = false;
  const int rows = max(min(kTileM, p.mask.queries - corner.query), 1);
  for (int first = 0; first < rows && !(shows && alters); first += kRowsAtOnce) {
#pragma unroll
    for (int i = 0; i < kRowsAtOnce * kTileN / 32; ++i) {
      const RowIndex at{corner.batch, corner.head, corner.query + first + i % kRowsAtOnce};
      const float bias = bias_at(p.mask, at, first_key + i / kRowsAtOnce * 32 + lane_index());
      shows |= bias != minus_infinity(), alters |= bias != 0;
    }
    shows = __any_sync(kWholeWarp, shows), alters = __any_sync(kWholeWarp, alters);
  }
  return !shows ? 0 : alters ? strips | Step::kMixed : strips;
}

// A CTA for each row of cells.
extern "C" __global__ __launch_bounds__(kSmallThreads) void sort_cells(
    const __grid_constant__ BackwardParameters b) {
  const Cells& cells = b.cells;
  const auto [batch, head, row] = cells.rows.index(blockIdx.x);
  let_later_kernels_start();
  wait_for_earlier_kernels();
  for (int column = warp_index(); column < cells.columns; column += kSmallThreads / 32) {
    const u32 flags = survey_cell(b.attention, {batch, head, row * kTileM}, column * kTileN);
    if (lane_index() == 0) cells.at(batch, head, row, column).flags = flags;
  }
  __syncthreads();
  if (warp_index() != 0) return;
  int shown = 0;
  for (int column = lane_index(); column - lane_index() < cells.columns; column += 32) {
    Cell& cell = cells.at(batch, head, row, min(column, cells.columns - 1));
    const int before = append(shown, column < cells.columns && cell.flags != 0);
    if (column < cells.columns) cell.shown_before = before;
  }
}
#endif

}  // namespace tilewright::kernel
