// Finds the keys that a dense mask or a block mask hides from all of a head's queries, lest their
// values set any scale. It goes by cells of 64 keys, and by single keys if the mask has one row.
#pragma once

#include "attention/quant/layout.cuh"
#include "attention/sparse/launches.cuh"

namespace tilewright::kernel {

#if IS_LISTED
// Whether any byte of some columns passes the test. A whole warp asks.
template <class Test>
DEVICE bool any_row(const Matrices& table, int rows, int batch, int head, Span columns, Test test) {
  for (int first = 0; first < rows; first += 32) {
    bool passes = false;
    for (int column = columns.begin; column < columns.end; ++column)
      passes |= test(*table.at(batch, head, min(first + lane_index(), rows - 1), column));
    if (is_uniformly(passes)) return true;
  }
  return false;
}

DEVICE u64 keys_seen_by(const WorkParameters& p, int batch, int head, int cell) {
  const Span keys{cell * kCellSide, min((cell + 1) * kCellSide, p.lists.keys)};
  const BlockMaskParameters& blocks = p.block_mask;
  if (kBlockMask && !any_row(blocks.table, blocks.table_rows.rows.value, batch, head,
                             {keys.begin / kBlockN, ceil_div(keys.end, kBlockN)},
                             [](u8 byte) { return byte != 0; })) {
    return 0;
  }
  if (!kMask) return ~u64(0);
  if (p.mask.queries > 1) {
    const auto shows = [](u8 flags) { return (flags & (kShows | kFaint)) != 0; };
    return any_row(p.mask.cells, p.mask.cell_rows.rows.value, batch, head, {cell, cell + 1}, shows)
               ? ~u64(0)
               : 0;
  }
  const auto shown_from = [&](int first) -> u64 {
    const char* element = p.mask.values.at(batch, head, 0, min(first + lane_index(), keys.end - 1));
    return __ballot_sync(kWholeWarp, bias_of(load_mask_element(element)) != minus_infinity());
  };
  return shown_from(keys.begin) | shown_from(keys.begin + 32) << 32;
}

// A warp for each cell of each head of keys.
extern "C" __global__ __launch_bounds__(ListParameters::kThreads) void find_seen_keys(
    const __grid_constant__ QuantizedParameters parameters) {
  const int number = blockIdx.x * (ListParameters::kThreads / 32) + warp_index();
  const int index = parameters.seen_cells.quotient(number);
  let_later_kernels_start();
  wait_for_earlier_kernels();
  if (index >= parameters.heads) return;
  const int first_head = parameters.kv_heads.remainder(index) * kGroupSize;
  u64 seen = 0;
  for (int head = first_head; head < first_head + kGroupSize && seen != ~u64(0); ++head) {
    seen |= keys_seen_by(parameters.attention, parameters.kv_heads.quotient(index), head,
                         parameters.seen_cells.remainder(number));
  }
  if (lane_index() == 0) parameters.seen[number] = seen;
}
#endif

}  // namespace tilewright::kernel
