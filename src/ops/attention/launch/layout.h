#pragma once

#include <cstddef>
#include <optional>

#include "attention/parameters.cuh"
#include "ops/attention/attention.h"
#include "ops/attention/launch/scratch_map.h"
#include "ops/attention/launch/split.h"

namespace tilewright::attention {

// What the host needs to know of a config to share out the work.
struct Tiling {
  // `settings` holds a config's parameters and derived values.
  Tiling(const Config& settings, int workers_at_once, int sms);

  int rows, keys, pack, cluster, v_channels;
  int most_workers;
  bool stream_k;
  int partial_bytes;
  int sm_count;
  int split_workers;  // how many an even split aims for; 0 unless the template has one
  bool is_balanced;   // the device can plan the parts
};

// One call's grid and its use of scratch.
class Layout {
 public:
  // Of scratch, for stream-K's partials or split-KV's parts.
  static constexpr std::size_t kMaxPartialBytes = 30'000'000;

  // The shape has at least one token. See Split for `differs_by_head`.
  Layout(const Shape& shape, int mask_keys, const Tiling& tiling, bool differs_by_head = false);

  [[nodiscard]] int ctas() const { return ctas_; }
  [[nodiscard]] int tiles() const { return tiles_; }
  [[nodiscard]] int row_tiles() const { return order_.row_tiles; }
  [[nodiscard]] int head_groups() const { return head_groups_.value; }
  // The tiles whose keys fit the L2 together, where tiles differ in cost.
  [[nodiscard]] int section_tiles() const { return order_.section_tiles.value; }
  [[nodiscard]] const std::optional<Split>& split() const { return split_; }
  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_.bytes(); }

  void apply(kernel::AttentionParameters& parameters, void* scratch) const;

 private:
  int tiles_ = 0, ctas_ = 0, mask_words_ = 0, mask_blocks_ = 0;
  kernel::Divisor head_groups_;
  kernel::TileOrder order_{};
  kernel::TileScheduler scheduler_{};
  std::optional<Split> split_;

  ScratchMap scratch_;
  std::size_t summaries_ = 0, bits_ = 0, entries_ = 0, ranks_ = 0;
  std::size_t partials_ = 0, flags_ = 0;
};

}  // namespace tilewright::attention
