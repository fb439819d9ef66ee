// Lists the KV blocks that each tile must visit, with what each needs, from all of a call's masks.
#pragma once

#include "attention/sparse/block_mask.cuh"
#include "attention/sparse/key_mask.cuh"
#include "attention/sparse/mask_cells.cuh"

namespace tilewright::kernel {

// The flags that some, and that all, of a few cells or blocks have.
struct Flags {
  u32 some = 0, all = ~0U;
};

// The rows of a table of bytes that a tile's rows lie in. A byte stands for kRows x kKeys.
template <int kRows, int kKeys>
class TableRows {
 public:
  DEVICE TableRows(const Matrices& table, int rows, const WorkTile& tile)
      : table_(table), corner_(table.at(tile.batch, tile.first_head, 0)) {
    const Span queries = tile.queries();
    rows_ = {min(u32(queries.begin) / kRows, rows - 1), min(ceil_div(queries.end, kRows), rows)};
  }

  // `visit` gets each row's start.
  template <class Visit>
  DEVICE void for_each(Visit visit) const {
#pragma unroll 1
    for (int head = 0; head < (table_.head_stride == 0 ? 1 : kPackedHeads); ++head) {
      for (int row = rows_.begin; row < rows_.end; ++row) {
        visit(corner_ + head * table_.head_stride + row * table_.row_stride);
      }
    }
  }

  template <class Decode>
  DEVICE Flags over(Span keys, Decode decode) const {
    Flags found;
    for_each([&](const char* row) {
      for (int column = u32(keys.begin) / kKeys; column < ceil_div(keys.end, kKeys); ++column) {
        const u32 flags = decode(row[column * table_.column_stride]);
        found.some |= flags, found.all &= flags;
      }
    });
    return found;
  }

 private:
  const Matrices& table_;
  const char* corner_;
  Span rows_;
};

using CellRows = TableRows<kCellSide, kCellSide>;

// Whether each of the tile's rows has an anchor that nothing else hides. A whole warp asks.
DEVICE bool is_anchored(const WorkParameters& p, const WorkTile& tile, const CellRows& cells) {
  if (!kAdditiveMask || kBlockMask || kUserVariant || tile.has_holes) return false;
  const Span seen = tile.kv_blocks.unmasked();
  // The last cell may end early.
  const int end = seen.end == p.mask.keys ? ceil_div(seen.end, kCellSide) : seen.end / kCellSide;
  bool are_all = true;
  cells.for_each([&](const char* row) {
    bool has_one = false;
    for (int column = ceil_div(seen.begin, kCellSide) + lane_index(); column < end; column += 32) {
      has_one |= (row[column * p.mask.cells.column_stride] & kUnanchored) == 0;
    }
    are_all &= __any_sync(kWholeWarp, has_one);
  });
  return are_all;
}

class BlockSorter {
 public:
  DEVICE BlockSorter(const WorkParameters& p, const WorkTile& tile)
      : p_(p),
        tile_(tile),
        cells_(p.mask.cells, p.mask.cell_rows.rows.value, tile),
        blocks_(p.block_mask.table, p.block_mask.table_rows.rows.value, tile),
        visible_cells_(is_anchored(p, tile, cells_) ? kShows : kShows | kFaint) {}

  // Sets its flags, and says whether some row sees some of it.
  DEVICE bool sort(KvBlock& block) const {
    const Span keys{block.first_key(), min(block.first_key() + kTileN, tile_.mask.keys.end)};
    bool is_seen = true;
    if constexpr (kMask) {
      const Flags found = cells_.over(keys, [](u8 byte) { return byte; });
      is_seen &= (found.some & visible_cells_) != 0;
      if ((found.some & kAlters) != 0) block.flags |= KvBlock::kMixed;
    }
    if constexpr (kBlockMask) {
      const Flags found = blocks_.over(keys, [](u8 byte) { return block_flags(byte); });
      is_seen &= (found.some & kKept) != 0;
      if (found.some != found.all) block.flags |= KvBlock::kUneven;
      if ((found.some & kAsksVariants) != 0) block.flags |= KvBlock::kPartial;
    }
    if (kKeyMask && tile_.has_holes) {
      const int attended = KeyBits(p_.key_mask, tile_.batch, block.index).count();
      is_seen &= attended > 0;
      if (attended < kTileN) block.flags |= KvBlock::kHasHoles;
    }
    return is_seen;
  }

 private:
  const WorkParameters& p_;
  const WorkTile& tile_;
  CellRows cells_;
  TableRows<kBlockM, kBlockN> blocks_;
  u32 visible_cells_;
};

// A warp for each list.
extern "C" __global__ __launch_bounds__(ListParameters::kThreads) void list_blocks(
    const __grid_constant__ WorkParameters p) {
  const int list = blockIdx.x * (ListParameters::kThreads / 32) + warp_index();
  let_later_kernels_start();
  wait_for_earlier_kernels();
  if (list >= p.lists.numbers.count) return;
  if (list == 0) *p.lists.claimed = 0;
  const auto [batch, heads, row_tile] = p.lists.numbers.index(list);
  const WorkTile tile(p, TileCoord{row_tile, batch * p.head_groups.value + heads});
  u32* entries = p.lists.entries + list * p.lists.capacity;
  int count = 0;
  if (!tile.kv_blocks.empty()) {
    const BlockSorter sorter(p, tile);
    // The last keys come first: where a bias favours near ones, the rows' maxima then seldom rise.
    for (int last = tile.kv_blocks.end() - 1; last >= tile.kv_blocks.begin(); last -= 32) {
      KvBlock block{last - lane_index(), 0};
      const bool is_seen = block.index >= tile.kv_blocks.begin() && sorter.sort(block);
      const int place = append(count, is_seen);
      if (is_seen) entries[place] = block.entry();
    }
  }
  if (lane_index() == 0) p.lists.counts[list] = count, entries[count] = 0;
}

}  // namespace tilewright::kernel
