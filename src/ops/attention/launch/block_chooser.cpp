#include "ops/attention/launch/block_chooser.h"

#include "ops/attention/launch/scratch_map.h"

namespace tilewright::attention {
namespace {

using kernel::ceil_div;
using kernel::DensityParameters;

constexpr int kGroup = DensityParameters::kGroup, kPoolTokens = DensityParameters::kPoolTokens;

struct Places {
  explicit Places(const Shape& shape)
      : rows(ceil_div(shape.seq_len, shape.block_m)),
        columns(ceil_div(shape.kv_len, shape.block_n)),
        query_groups(ceil_div(shape.seq_len, kGroup)),
        summaries(ceil_div(shape.kv_len, kPoolTokens) * 2 * (kPoolTokens / kGroup)) {
    const std::int64_t heads = std::int64_t{shape.batch} * shape.heads,
                       kv_heads = std::int64_t{shape.batch} * shape.kv_heads;
    const std::size_t row_bytes = std::size_t{2} * shape.head_dim;
    queries = scratch.reserve(heads * query_groups * row_bytes);
    group_keys = scratch.reserve(counted(kv_heads * summaries, "groups of keys") * row_bytes);
    group_biases = scratch.reserve(kv_heads * summaries * sizeof(float));
    block_keys = scratch.reserve(kv_heads * columns * row_bytes);
    block_values = scratch.reserve(kv_heads * columns * row_bytes);
    block_biases = scratch.reserve(kv_heads * columns * sizeof(float));
    shares = scratch.reserve(counted(heads * rows * columns, "blocks") * sizeof(float));
  }

  int rows, columns, query_groups, summaries;
  ScratchMap scratch;
  std::size_t queries, group_keys, group_biases, block_keys, block_values, block_biases, shares;
};

DensityParameters parameters_of(const Binding& call, void* scratch) {
  const Places at(call.shape);
  DensityParameters made{};
  made.heads = call.shape.heads;
  made.kv_heads = call.shape.kv_heads;
  made.rows = at.rows;
  made.columns = made.blocks.count = at.columns;
  made.quota = call.density.quota(at.columns);
  made.dense_tokens = call.density.dense_tokens;
  made.query_groups = at.query_groups;
  made.groups.count = at.summaries;
  made.attention = call.parameters;
  point_at(made.queries, scratch, at.queries);
  point_at(made.groups.keys, scratch, at.group_keys);
  point_at(made.groups.biases, scratch, at.group_biases);
  point_at(made.blocks.keys, scratch, at.block_keys);
  point_at(made.blocks.values, scratch, at.block_values);
  point_at(made.blocks.biases, scratch, at.block_biases);
  point_at(made.shares, scratch, at.shares);
  return made;
}

}  // namespace

BlockChooser::BlockChooser(const cuda::Module& module, const Shape& family, const Gpu& gpu)
    : pool_(module, "pool_tokens", {kPoolTokens}, gpu),
      estimate_(module, "estimate_shares",
                {2 * DensityParameters::kEstimateRows,
                 DensityParameters::estimate_bytes(family.head_dim)},
                gpu),
      choose_(module, "choose_blocks", {kernel::ListParameters::kThreads}, gpu),
      approximate_(module, "approximate_dropped",
                   {2 * DensityParameters::kApproximateRows,
                    DensityParameters::approximate_bytes(family.head_dim)},
                   gpu) {}

std::size_t BlockChooser::scratch_bytes(const Shape& shape) {
  return Places(shape).scratch.bytes();
}

void BlockChooser::choose(const Binding& call, void* scratch, CUstream stream) const {
  const Shape& shape = call.shape;
  if (shape.kv_len == 0) return;
  DensityParameters d = parameters_of(call, scratch);
  const int heads = shape.batch * shape.heads;
  pool_.launch(shape.batch * shape.kv_heads * ceil_div(shape.kv_len, kPoolTokens) +
                   heads * ceil_div(shape.seq_len, kPoolTokens),
               &d, stream);
  estimate_.launch(heads * ceil_div(d.query_groups, DensityParameters::kEstimateRows), &d, stream);
  choose_.launch(ceil_div(heads * d.rows, kernel::ListParameters::kThreads / 32), &d, stream);
}

void BlockChooser::approximate(const Binding& call, void* scratch, CUstream stream) const {
  const Shape& shape = call.shape;
  DensityParameters d = parameters_of(call, scratch);
  if (d.quota >= d.columns) return;
  approximate_.launch(
      shape.batch * shape.heads * ceil_div(shape.seq_len, DensityParameters::kApproximateRows), &d,
      stream);
}

}  // namespace tilewright::attention
