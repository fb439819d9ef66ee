// What a block mask's table says of a thread's scores.
#pragma once

#include "attention/sparse/block_table.cuh"
#include "attention/work_tile.cuh"
#include "common/tile/fragments.cuh"

namespace tilewright::kernel {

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

}  // namespace tilewright::kernel
