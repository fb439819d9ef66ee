#include "ops/attention/launch/layout.h"

#include <algorithm>
#include <atomic>
#include <random>

namespace tilewright::attention {
namespace {

using kernel::ceil_div;
using kernel::Divisor;

// What a kernel can count on keeping in the L2 of the cards that it serves.
constexpr std::int64_t kCacheBytes = std::int64_t{24} << 20;

int optional_setting(const Config& settings, std::string_view name, int absent) {
  return settings.parameters.contains(name) ? settings.at(name) : absent;
}

// Tiles of equal cost go by batch-head, which keeps the fewest keys in use.
int batch_heads_together(const Shape& shape, int pack, int batch_heads) {
  if (shape.packed) return batch_heads;
  if (!shape.causal && !shape.is_listed()) return 1;
  const std::int64_t head_bytes =
      std::max<std::int64_t>(shape.kv_len, 1) * (shape.head_dim + shape.head_dim_v) * 2;
  const std::int64_t fitting = kCacheBytes / head_bytes * (shape.group_size() / pack);
  return static_cast<int>(std::clamp<std::int64_t>(fitting, 1, batch_heads));
}

// Odd, and so never a lowered flag.
kernel::u64 next_nonce() {
  constexpr kernel::u64 kStep = 0x9e3779b97f4a7c16;
  static std::atomic<kernel::u64> nonce = [] {
    std::random_device entropy;
    return kernel::u64{entropy()} << 32 | entropy() | 1;
  }();
  return nonce.fetch_add(kStep, std::memory_order_relaxed);
}

}  // namespace

Tiling::Tiling(const Config& settings, int workers_at_once, int sms)
    : rows(settings.at("tile_m")),
      keys(settings.at("keys")),
      pack(settings.at("packed_heads")),
      cluster(optional_setting(settings, "cluster", 1)),
      v_channels(settings.at("v_channels")),
      most_workers(optional_setting(settings, "persistent", 0) != 0 ? workers_at_once : INT32_MAX),
      stream_k(optional_setting(settings, "cut", 0) != 0),
      partial_bytes(settings.at("partial_bytes")),
      sm_count(sms),
      split_workers(optional_setting(settings, "fill", 0) * (cluster > 1 ? workers_at_once : sms)),
      is_balanced(settings.at("balanced") != 0) {
  if (stream_k) {
    const int fitting = static_cast<int>(Layout::kMaxPartialBytes) / (partial_bytes * cluster);
    most_workers = std::min(most_workers, fitting);
  }
}

Layout::Layout(const Shape& shape, int mask_keys, const Tiling& tiling, bool differs_by_head)
    : head_groups_(Divisor::of(shape.heads / tiling.pack)) {
  const int rows = tiling.rows * tiling.cluster;
  const int row_tiles =
      shape.packed ? kernel::first_row_tile(shape.batch, shape.total_tokens, tiling.pack, rows)
                   : ceil_div(shape.seq_len * tiling.pack, rows);
  const int batch_heads = head_groups_.value * (shape.packed ? 1 : shape.batch);
  tiles_ = row_tiles * batch_heads;
  order_ = kernel::TileOrder::of(row_tiles, batch_heads,
                                 batch_heads_together(shape, tiling.pack, batch_heads));

  if (shape.key_mask) {
    mask_words_ = ceil_div(mask_keys + kernel::KeyMaskParameters::kSpareKeys, 32);
    summaries_ = scratch_.reserve(sizeof(kernel::KeyMaskSummary) * shape.batch);
    bits_ = scratch_.reserve(sizeof(kernel::u32) * mask_words_ * shape.batch);
    mask_blocks_ = shape.is_listed() ? 0 : ceil_div(mask_keys, tiling.keys) + 1;
    entries_ = scratch_.reserve(sizeof(kernel::u32) * mask_blocks_ * shape.batch);
    ranks_ = scratch_.reserve(sizeof(int) * mask_blocks_ * shape.batch);
  }
  if (tiling.split_workers > 0 || tiling.is_balanced) {
    ctas_ = split_.emplace(shape, tiling, row_tiles, differs_by_head, scratch_).workers() *
            tiling.cluster;
    return;
  }
  scheduler_ = kernel::TileScheduler::of(tiles_, tiling.most_workers,
                                         ceil_div(shape.kv_len, tiling.keys), tiling.stream_k);
  ctas_ = scheduler_.workers.value * tiling.cluster;
  if (scheduler_.uses_stream_k()) {
    partials_ = scratch_.reserve(static_cast<std::size_t>(tiling.partial_bytes) * ctas_);
    flags_ = scratch_.reserve(sizeof(kernel::u64) * ctas_);
  }
}

void Layout::apply(kernel::AttentionParameters& parameters, void* scratch) const {
  parameters.head_groups = head_groups_;
  parameters.order = order_;
  parameters.scheduler = scheduler_;
  if (split_) parameters.split = split_->parameters(scratch);
  parameters.key_mask.words = mask_words_;
  point_at(parameters.key_mask.summaries, scratch, summaries_);
  point_at(parameters.key_mask.bits, scratch, bits_);
  parameters.key_mask.capacity = mask_blocks_;
  point_at(parameters.key_mask.entries, scratch, entries_);
  point_at(parameters.key_mask.ranks, scratch, ranks_);
  point_at(parameters.stream_k.partials, scratch, partials_);
  point_at(parameters.stream_k.flags, scratch, flags_);
  if (scheduler_.uses_stream_k()) parameters.stream_k.nonce = next_nonce();
}

}  // namespace tilewright::attention
