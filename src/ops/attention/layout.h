#pragma once

#include <cstddef>

#include "attention/parameters.cuh"
#include "ops/attention/attention.h"
#include "ops/attention/scratch.h"

namespace tilewright::attention {

// What the host needs to know of a config to share out the work.
struct Tiling {
  // `settings` holds a config's parameters and derived values.
  Tiling(const Config& settings, int workers_at_once, int sm_count);

  int rows, keys, pack, cluster, channels;
  int most_workers;
  bool cuts;
  int handover_bytes;
  int decode_blocks;  // how many a split aims for; 0 unless the template splits
};

// One call's grid and its use of scratch.
class Layout {
 public:
  // Of scratch, for the states of cut tiles or the parts of split ones.
  static constexpr std::size_t kMaxPartialBytes = 30'000'000;

  // The shape has at least one token.
  Layout(const Shape& shape, int mask_keys, const Tiling& tiling);

  [[nodiscard]] int blocks() const { return blocks_; }
  [[nodiscard]] int combine_blocks() const { return combine_blocks_; }
  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_.bytes(); }

  void apply(kernel::AttentionParameters& parameters, void* scratch) const;

 private:
  void split_keys(const Shape& shape, const Tiling& tiling);

  int tiles_ = 0, blocks_ = 0, combine_blocks_ = 0, mask_words_ = 0;
  kernel::Divisor lanes_a_sequence_;
  kernel::TileOrder order_{};
  kernel::Schedule schedule_{};
  kernel::SplitParameters split_{};

  ScratchMap scratch_;
  std::size_t summaries_ = 0, bits_ = 0, states_ = 0, flags_ = 0, outputs_ = 0, statistics_ = 0;
};

}  // namespace tilewright::attention
