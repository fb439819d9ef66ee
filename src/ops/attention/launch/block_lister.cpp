#include "ops/attention/launch/block_lister.h"

#include <algorithm>

namespace tilewright::attention {
namespace {

using kernel::ceil_div;
using kernel::Divisor;
using kernel::ListParameters;
using kernel::RowNumbers;

constexpr cuda::BlockShape kWarps{ListParameters::kThreads};

int ctas_of_warps(int warps) { return ceil_div(warps, ListParameters::kThreads / 32); }

}  // namespace

kernel::Matrices table_of(const RowNumbers& rows, int columns) {
  const kernel::i64 matrix = kernel::i64{rows.rows.value} * columns;
  const int batch = rows.count / (rows.heads.value * rows.rows.value);
  return {nullptr, batch == 1 ? 0 : matrix * rows.heads.value, rows.heads.value == 1 ? 0 : matrix,
          columns, columns == 1 ? 0 : 1};
}

struct BlockLister::Places {
  kernel::Matrices cells{}, table{};
  ListParameters lists{};
  bool ranks = false;
  std::size_t cells_at = 0, table_at = 0, entries_at = 0, counts_at = 0, order_at = 0;
  ScratchMap scratch;
};

BlockLister::BlockLister(const cuda::Module& module, const Shape& family, int block_keys,
                         int workers, const Gpu& gpu)
    : block_keys_(block_keys),
      workers_(workers),
      list_(module, "list_blocks", kWarps, gpu),
      order_(module, "order_tiles", kWarps, gpu) {
  if (family.mask != MaskKind::none) {
    sort_.emplace(module, "sort_cells", cuda::BlockShape{kernel::MaskParameters::kThreads}, gpu);
  }
  if (family.block_lists) tabulate_.emplace(module, "tabulate_blocks", kWarps, gpu);
}

BlockLister::Places BlockLister::places(const Binding& call, const Layout& layout) const {
  const Shape& shape = call.shape;
  const kernel::AttentionParameters& p = call.parameters;
  Places made{.table = p.block_mask.table, .lists = p.lists, .scratch = {}};
  if (sort_) {
    made.cells = table_of(p.mask.cell_rows, p.mask.cell_columns.value);
    made.cells_at = made.scratch.reserve(
        counted(std::int64_t{p.mask.cell_rows.count} * p.mask.cell_columns.value, "cells"));
  }
  if (tabulate_) {
    made.table = table_of(p.block_mask.table_rows, p.block_mask.columns);
    made.table_at = made.scratch.reserve(static_cast<std::size_t>(p.block_mask.table_rows.count) *
                                         p.block_mask.columns);
  }

  // A packed batch's sequences follow each other among the row tiles.
  const int batch = shape.packed ? 1 : shape.batch;
  const bool masks_go_by_batch = made.cells.batch_stride != 0 || made.table.batch_stride != 0;
  const bool by_batch = masks_go_by_batch || shape.key_mask || shape.kv_lens;
  const bool by_head = made.cells.head_stride != 0 || made.table.head_stride != 0;
  const int heads = by_head ? layout.head_groups() : 1;
  ListParameters& lists = made.lists;
  lists.numbers = RowNumbers::of(by_batch ? batch : 1, heads, layout.row_tiles());
  lists.head_stride = by_head ? layout.row_tiles() : 0;
  lists.batch_stride = by_batch ? heads * layout.row_tiles() : 0;
  lists.capacity = ceil_div(lists.keys, block_keys_) + 1;
  made.entries_at = made.scratch.reserve(
      sizeof(kernel::u32) * counted(std::int64_t{lists.numbers.count} * lists.capacity, "blocks"));
  made.counts_at = made.scratch.reserve(sizeof(int) * (lists.numbers.count + 1));

  made.ranks = layout.tiles() > workers_;
  lists.tiles = layout.tiles();
  lists.section = Divisor::of(std::min(layout.section_tiles(), ListParameters::kMostRanked));
  // A head's bias is larger than its keys, so it is what should stay in the L2.
  const bool shares_bias = made.cells.head_stride != 0 && !masks_go_by_batch &&
                           p.mask.queries > shape.head_dim + shape.head_dim_v;
  lists.inner_batch = Divisor::of(shares_bias ? batch : 1);
  if (made.ranks) made.order_at = made.scratch.reserve(sizeof(kernel::TileCoord) * lists.tiles);
  return made;
}

std::size_t BlockLister::scratch_bytes(const Binding& call, const Layout& layout) const {
  return places(call, layout).scratch.bytes();
}

void BlockLister::launch(Binding& call, const Layout& layout, void* scratch,
                         CUstream stream) const {
  const Places at = places(call, layout);
  kernel::AttentionParameters& p = call.parameters;
  p.mask.cells = at.cells;
  p.block_mask.table = at.table;
  p.lists = at.lists;
  if (sort_) point_at(p.mask.cells.data, scratch, at.cells_at);
  if (tabulate_) point_at(p.block_mask.table.data, scratch, at.table_at);
  point_at(p.lists.entries, scratch, at.entries_at);
  point_at(p.lists.counts, scratch, at.counts_at);
  p.lists.claimed = p.lists.counts + p.lists.numbers.count;
  if (at.ranks) point_at(p.lists.order, scratch, at.order_at);

  if (sort_ && p.lists.keys > 0) {
    sort_->launch(p.mask.cell_rows.count * p.mask.cell_columns.value, &p, stream);
  }
  if (tabulate_) tabulate_->launch(ctas_of_warps(p.block_mask.table_rows.count), &p, stream);
  list_.launch(ctas_of_warps(p.lists.numbers.count), &p, stream);
  if (at.ranks) order_.launch(ctas_of_warps(p.lists.tiles), &p, stream);
}

}  // namespace tilewright::attention
