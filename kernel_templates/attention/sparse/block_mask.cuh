// A table says of each block of kBlockM queries and kBlockN keys whether it is kept.
#pragma once

#include "attention/work_tile.cuh"
#include "common/tile/fragments.cuh"

namespace tilewright::kernel {

enum BlockFlag : u32 {
  kKept = 1,
  kAsksVariants = 2,
};

// The caller's own table is of bools, and does not say where the variants hide nothing.
DEVICE u32 block_flags(u8 byte) {
  return kBlockLists ? byte : byte != 0 ? kKept | kAsksVariants : 0;
}

// Whether a tile's KV block can lie across several blocks of the table.
constexpr bool kMayBeUneven =
    kBlockMask && (kPackedHeads > 1 || kBlockM % kWorkRows != 0 || kBlockN % kTileN != 0);

// The table's flags for a thread's two rows, over one KV block.
class BlockFlags {
 public:
  DEVICE BlockFlags(const WorkParameters& p, const WorkTile& tile, int first_row, KvBlock block) {
    const BlockMaskParameters& mask = p.block_mask;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowIndex at = tile.index_of(first_row + row_of_half(half));
      const int row = min(u32(at.query) / kBlockM, mask.table_rows.rows.value - 1);
#pragma unroll
      for (int step = 0; step < kTileN / kStep; ++step) {
        const int column = min(u32(block.first_key() + step * kStep) / kBlockN, mask.columns - 1);
        flags_[half][step] = block_flags(*mask.table.at(at.batch, at.head, row, column));
      }
    }
  }

  DEVICE bool has(BlockFlag flag, int element) const {
    return (flags_[half_of(element)][column_of(element) / kStep] & flag) != 0;
  }

 private:
  static constexpr int kStep = gcd(kBlockN, kTileN);
  static_assert(kStep % 8 == 0);

  u32 flags_[2][kTileN / kStep];
};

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
