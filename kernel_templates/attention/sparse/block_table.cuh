// A table says of each block of kBlockM queries and kBlockN keys whether it is kept.
#pragma once

#include "attention/family/config.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

enum BlockFlag : u32 {
  kKept = 1,
  kAsksVariants = 2,
};

// The caller's own table is of bools, and does not say where the variants hide nothing.
DEVICE u32 block_flags(u8 byte) {
  return kBlockLists ? byte : byte != 0 ? kKept | kAsksVariants : 0;
}

#if HAS_BLOCK_LISTS
// Turns FlexAttention's lists into the table, a warp for each row. An index outside it is ignored.
extern "C" __global__ __launch_bounds__(ListParameters::kThreads) void tabulate_blocks(
    const __grid_constant__ WorkParameters p) {
  const BlockMaskParameters& mask = p.block_mask;
  const int number = blockIdx.x * (ListParameters::kThreads / 32) + warp_index();
  let_later_kernels_start();
  wait_for_earlier_kernels();
  if (number >= mask.table_rows.count) return;
  const RowNumbers::Index at = mask.table_rows.index(number);
  char* table = mask.table.at(at.batch, at.head, at.row);
  const auto read = [&](const Matrices& from, int column) {
    return *reinterpret_cast<const int*>(from.at(at.batch, at.head, at.row, column));
  };
  const auto count = [&](const BlockIndexes& list) {
    return list.most > 0 ? min(read(list.counts, 0), list.most) : 0;
  };
  const auto mark = [&](const BlockIndexes& list, int listed, u32 flags) {
    __syncwarp();
    for (int i = lane_index(); i < listed; i += 32) {
      const u32 column = read(list.indexes, i);
      if (column < mask.columns) table[column] = flags;
    }
  };
  const int partial = count(mask.partial), full = count(mask.full);
  for (int column = lane_index(); column < mask.columns; column += 32) table[column] = 0;
  mark(mask.partial, partial, kKept | kAsksVariants);
  mark(mask.full, full, kKept);
}
#endif

}  // namespace tilewright::kernel
