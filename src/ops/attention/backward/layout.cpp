#include "ops/attention/backward/layout.h"

#include <algorithm>
#include <cmath>

#include "ops/attention/cost.h"
#include "ops/attention/launch/block_lister.h"
#include "ops/tensor_check.h"

namespace tilewright::attention::backward {
namespace {

using kernel::ceil_div;
using kernel::Divisor;

constexpr std::size_t kMaxPartialBytes = 24'000'000;

// What it costs to open an item and to write it, and what a partial adds, in steps of 64 queries.
constexpr double kItemSteps = 2, kPartialSteps = 1.5;

int blocks_of(const attention::Shape& shape, int longest, int total, int side) {
  return shape.packed ? kernel::first_row_tile(shape.batch, total, 1, side)
                      : ceil_div(longest, side);
}

// Tiles of one length leave a last wave that is not full. Its tiles are cut to fill it.
void cut_last_wave(kernel::ItemOrder& order, double steps, int workers, int most_partials) {
  constexpr int kMostParts = 64;
  const int left = order.tiles % workers;
  double least = steps + kItemSteps;
  for (int parts = 2; left > 0 && parts <= std::min(most_partials / left, kMostParts); ++parts) {
    const double time =
        ceil_div(left * parts, workers) * (std::ceil(steps / parts) + kItemSteps + kPartialSteps);
    if (time >= least) continue;
    least = time;
    order.cut = {order.tiles - left, order.tiles};
    order.parts = Divisor::of(parts);
  }
}

// With few tiles under a causal mask, the first are longer than a worker's fair share.
void cut_longest(kernel::ItemOrder& order, double longest, double mean, int workers,
                 int most_partials) {
  const double share = std::max(mean * order.tiles / workers, 4 * (kItemSteps + kPartialSteps));
  if (longest <= 1.1 * share) return;
  const double fall =
      std::max(2 * (longest - mean), 1.0);  // from the first tile's steps to the last's
  const int tiles =
      static_cast<int>(std::ceil(order.tiles * std::min((longest - share) / fall, 1.0)));
  const int parts = std::min(static_cast<int>(std::ceil(longest / share)), most_partials / tiles);
  if (parts < 2) return;
  order.cut = {0, tiles};
  order.parts = Divisor::of(parts);
}

}  // namespace

Tiling::Tiling(const Config& settings, int workers_at_once)
    : queries(settings.at("tile_m")),
      keys(settings.at("keys")),
      abreast(settings.at("abreast")),
      band(settings.at("band")),
      workers(workers_at_once),
      zigzags(settings.at("zigzag") != 0),
      slab_bytes(sizeof(float) * queries * settings.at("qk_channels")),
      row_terms_bytes(sizeof(float) * queries * settings.at("row_terms")),
      partial_bytes(sizeof(float) * keys * (1 + settings.at("wide")) *
                    (settings.at("own_qk_channels") + settings.at("own_v_channels"))) {}

kernel::ItemOrder order_of(const attention::Shape& shape, const Tiling& tiling) {
  const int key_tiles = blocks_of(shape, shape.kv_len, shape.total_kv_tokens, tiling.keys);
  const int batch_heads = shape.kv_heads * (shape.packed ? 1 : shape.batch);
  counted(std::int64_t{key_tiles} * batch_heads, "tiles of keys");
  // A causal section ends evenly if its longest tile is within a worker's share of it.
  const bool falls = shape.causal || shape.is_listed();
  const int width = falls ? ceil_div(2 * tiling.workers, std::max(key_tiles, 1)) : 1;
  auto order =
      kernel::ItemOrder::of(key_tiles, std::max(batch_heads, 1),
                            shape.packed && falls ? batch_heads : std::max(width, tiling.abreast),
                            tiling.zigzags ? tiling.workers : INT32_MAX, tiling.band);
  if (batch_heads == 0) order.tiles = 0;
  if (order.tiles == 0 || shape.seq_len == 0 || shape.packed) return order;

  const int most_partials = static_cast<int>(kMaxPartialBytes / tiling.partial_bytes);
  const double steps_per_query = shape.group_size() / 64.0;
  const double mean = steps_per_query * shape.seq_len * keys_seen(shape) / shape.kv_len;
  if (shape.causal && shape.window == 0 && shape.kv_len < 2 * shape.seq_len) {
    cut_longest(order, steps_per_query * std::min(shape.seq_len, shape.kv_len), mean,
                tiling.workers, most_partials);
  } else {
    cut_last_wave(order, mean, tiling.workers, most_partials);
  }
  return order;
}

Layout::Layout(const Binding& call, const Tiling& tiling)
    : order_(order_of(call.forward.shape, tiling)),
      table_(call.forward.parameters.block_mask.table) {
  const attention::Shape& shape = call.forward.shape;
  query_blocks_ = blocks_of(shape, shape.seq_len, shape.total_tokens, tiling.queries);
  slabs_ = query_blocks_ * shape.heads * (shape.packed ? 1 : shape.batch);
  row_terms_ = scratch_.reserve(slabs_ * tiling.row_terms_bytes);
  dq_sums_ = scratch_.reserve(slabs_ * tiling.slab_bytes);
  turns_ = scratch_.reserve((slabs_ + 1) * sizeof(int));
  sink_sums_ = scratch_.reserve(shape.uses("sinks") ? slabs_ * sizeof(float) : 0);
  partials_ = scratch_.reserve(order_.partials() * tiling.partial_bytes);
  key_spans_ = scratch_.reserve(shape.key_mask ? shape.batch * sizeof(kernel::Span) : 0);
  if (shape.is_listed() && slabs_ > 0) place_cells(call.forward, tiling);
}

void Layout::place_cells(const attention::Binding& call, const Tiling& tiling) {
  const attention::Shape& shape = call.shape;
  const kernel::AttentionParameters& p = call.parameters;
  const kernel::RowNumbers& table_rows = p.block_mask.table_rows;
  if (shape.block_lists) {
    table_ = table_of(table_rows, p.block_mask.columns);
    table_at_ = scratch_.reserve(static_cast<std::size_t>(table_rows.count) * p.block_mask.columns);
  }
  const int batch = (p.mask.values.batch_stride | table_.batch_stride) != 0 ? shape.batch : 1;
  const int heads = (p.mask.values.head_stride | table_.head_stride) != 0 ? shape.heads : 1;
  const std::int64_t blocked =
      table_rows.rows.value > 1 ? std::int64_t{table_rows.rows.value} * shape.block_m : 1;
  const std::int64_t queries =
      std::min<std::int64_t>(std::max<std::int64_t>(p.mask.queries, blocked), kMaxSize);
  const int rows = std::min(ceil_div(static_cast<int>(queries), tiling.queries), query_blocks_);
  cells_.columns = ceil_div(p.lists.keys, tiling.keys);
  const std::int64_t matrix = std::int64_t{rows} * cells_.columns;
  cells_at_ =
      scratch_.reserve(sizeof(kernel::Cell) *
                       counted(std::int64_t{batch} * heads * counted(matrix, "cells"), "cells"));
  cells_.rows = kernel::RowNumbers::of(batch, heads, rows);
  cells_.head_stride = heads > 1 ? matrix : 0;
  cells_.batch_stride = batch > 1 ? matrix * heads : 0;
}

kernel::BackwardParameters Layout::parameters(const Binding& call, void* scratch) const {
  const attention::Shape& shape = call.forward.shape;
  kernel::BackwardParameters made{};
  made.attention = call.forward.parameters;
  // A log-sum-exp over the scale must not overflow. Scales this small all give even weights.
  made.attention.scale_log2 = std::max(made.attention.scale_log2, 0x1p-100F);
  made.gradients = call.gradients;
  made.order = order_;
  made.heads = Divisor::of(shape.heads);
  made.kv_heads = Divisor::of(shape.kv_heads);
  made.query_blocks = Divisor::of(std::max(query_blocks_, 1));
  made.slabs = slabs_;
  made.total_keys = shape.total_kv_tokens;
  made.cells = cells_;
  made.attention.block_mask.table = table_;
  point_at(made.row_terms, scratch, row_terms_);
  point_at(made.dq_sums, scratch, dq_sums_);
  point_at(made.turns, scratch, turns_);
  point_at(made.sink_sums, scratch, sink_sums_);
  point_at(made.partials, scratch, partials_);
  point_at(made.key_spans, scratch, key_spans_);
  point_at(made.cells.data, scratch, cells_at_);
  if (shape.block_lists) point_at(made.attention.block_mask.table.data, scratch, table_at_);
  return made;
}

}  // namespace tilewright::attention::backward
