#include "ops/attention/launch/split.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "ops/attention/launch/layout.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {
namespace {

using kernel::ceil_div, kernel::Divisor, kernel::OwnSplit, kernel::SplitParameters;

int most_keys_seen(const Shape& shape) {
  return shape.window > 0 ? std::min(shape.kv_len, shape.window) : shape.kv_len;
}

// A packed batch's lengths are hints, on which no bound may rest.
int most_own_parts(const Shape& shape, const Tiling& tiling) {
  const int keys = shape.packed && shape.page_size == 0 ? shape.total_kv_tokens : shape.kv_len;
  return OwnSplit::parts(ceil_div(keys, tiling.keys), tiling.keys, tiling.rows);
}

bool needs_plan(const Shape& shape, const Tiling& tiling, bool differs_by_head) {
  constexpr int kFewestKeys = 256;  // below which nothing repays the launch
  if (!tiling.is_balanced) return false;
  if (tiling.split_workers == 0) return true;
  return !differs_by_head &&
         (shape.deterministic || (shape.batch > 1 && most_keys_seen(shape) > kFewestKeys));
}

// The fewest warps that load all of a row's parts at once.
int merge_width_for(int parts) {
  int width = 32;
  while (width > 4 && parts * width > 32 * SplitParameters::kPartsAtOnce) width /= 2;
  return width;
}

}  // namespace

Split::Split(const Shape& shape, const Tiling& tiling, int row_tiles, bool differs_by_head,
             ScratchMap& scratch) {
  const int rows = tiling.rows * tiling.cluster;
  const int all_row_tiles = row_tiles * (shape.packed ? 1 : shape.batch);
  parameters_.rows = shape.packed ? rows : std::min(rows, shape.seq_len * tiling.pack);
  const std::int64_t slots =
      needs_plan(shape, tiling, differs_by_head)
          ? plan(shape, tiling, all_row_tiles, scratch)
          : split_evenly(shape, tiling, all_row_tiles * (shape.heads / tiling.pack));
  if (slots > kMaxSize / 32) {
    throw Error(ErrorKind::unsupported, "the call's parts come to {} rows; the limit is {}", slots,
                kMaxSize / 32);
  }
  outputs_ = scratch.reserve(slots * tiling.v_channels * sizeof(float));
  statistics_ = scratch.reserve(slots * 2 * sizeof(float));
  if (slots == 0) return;

  // The order of a sum must not depend on the other rows if it is to repeat.
  if (shape.deterministic) parameters_.merge_width = 8;
  constexpr int kWarps = SplitParameters::kMergeThreads / 32;
  const std::int64_t jobs = shape.tokens() * shape.heads *
                            ceil_div(shape.head_dim_v, 4 * std::max(parameters_.merge_width, 4));
  merge_ctas_ = static_cast<int>(
      std::min<std::int64_t>((jobs + kWarps - 1) / kWarps,
                             std::int64_t{SplitParameters::kMergeCtasOfSm} * tiling.sm_count));
}

std::int64_t Split::split_evenly(const Shape& shape, const Tiling& tiling, int tiles) {
  const std::int64_t all_rows = std::int64_t{tiles} * parameters_.rows;
  int parts = 1;
  if (!shape.deterministic) {
    // Below this, merging a part costs more than its keys do.
    const int fewest_keys = tiling.v_channels > 256 ? 256 : 64;
    const auto fitting = static_cast<int>(Layout::kMaxPartialBytes /
                                          (all_rows * (tiling.v_channels + 2) * sizeof(float)));
    parts = std::max(
        1, std::min({tiling.split_workers / tiles, most_keys_seen(shape) / fewest_keys, fitting}));
  } else if (!shape.has_lengths() && shape.seq_len <= OwnSplit::most_queries(false)) {
    parts = OwnSplit::parts(ceil_div(most_keys_seen(shape), tiling.keys), tiling.keys, tiling.rows);
  }
  parameters_.parts = Divisor::of(parts);
  parameters_.tiles = Divisor::of(tiles);
  parameters_.merge_width = merge_width_for(parts);
  workers_ = tiles * parts;
  return parts == 1 ? 0 : all_rows * parts;
}

std::int64_t Split::plan(const Shape& shape, const Tiling& tiling, int row_tiles,
                         ScratchMap& scratch) {
  const int head_groups = shape.heads / tiling.pack;
  const int workers = tiling.split_workers > 0 ? tiling.split_workers : tiling.most_workers;
  // An own plan's parts are even only if there are several for each row tile.
  parameters_.plans_itself = tiling.split_workers > 0 &&
                             row_tiles <= SplitParameters::kMostOwnRowTiles &&
                             workers / head_groups >= (shape.deterministic ? 1 : 3 * row_tiles);
  const int gang = parameters_.plans_itself ? head_groups : std::gcd(head_groups, workers);
  const int gangs = std::min(workers / gang, SplitParameters::kPlanThreads);
  parameters_.gang = Divisor::of(gang);
  parameters_.gangs = gangs;
  workers_ = gangs * gang;
  if (parameters_.plans_itself) {
    parameters_.tiles = Divisor::of(row_tiles);
    parameters_.merge_width = merge_width_for(2 * gangs / row_tiles);  // lengths differ
  }

  // A gang ends the tile that the one before began, and begins one for the next.
  const std::int64_t units = std::int64_t{row_tiles} * (head_groups / gang);
  std::int64_t parts = units + gangs, merges = std::max(gangs, row_tiles);
  std::int64_t slots = std::int64_t{2} * workers_ * parameters_.rows;
  if (shape.deterministic) {
    const int most_queries = OwnSplit::most_queries(shape.packed);
    const int each =
        shape.packed || shape.seq_len <= most_queries ? most_own_parts(shape, tiling) : 1;
    const std::int64_t tokens = std::min(shape.tokens(), std::int64_t{shape.batch} * most_queries);
    parts = units * each;
    merges = units;
    slots = each == 1 ? 0 : tokens * shape.heads * each;
  }
  planned_ = scratch.reserve((gangs + parts + 1) * sizeof(kernel::PlannedPart));
  merges_ = scratch.reserve(merges * sizeof(kernel::PlannedMerge));
  merge_count_ = scratch.reserve(sizeof(kernel::MergeCount));
  spills_row_tiles_ = row_tiles > SplitParameters::kRowTilesOnChip;
  if (spills_row_tiles_) row_tiles_ = scratch.reserve(row_tiles * sizeof(kernel::PlannedRows));
  return slots;
}

SplitParameters Split::parameters(void* scratch) const {
  SplitParameters made = parameters_;
  point_at(made.outputs, scratch, outputs_);
  point_at(made.statistics, scratch, statistics_);
  if (!is_planned()) return made;
  point_at(made.planned, scratch, planned_);
  point_at(made.merges, scratch, merges_);
  point_at(made.merge_count, scratch, merge_count_);
  if (spills_row_tiles_) point_at(made.row_tiles, scratch, row_tiles_);
  return made;
}

}  // namespace tilewright::attention
