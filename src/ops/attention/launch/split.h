#pragma once

#include <cstddef>

#include "attention/parameters.cuh"
#include "ops/attention/attention.h"
#include "ops/attention/launch/scratch_map.h"

namespace tilewright::attention {

struct Tiling;

// How one call's keys are split among CTAs: evenly, or by a plan that the device makes. See
// kernel_templates/attention/split/.
class Split {
 public:
  // `row_tiles` are those of one sequence, or of a whole packed batch. With `differs_by_head`, a
  // mask gives each head other blocks.
  Split(const Shape& shape, const Tiling& tiling, int row_tiles, bool differs_by_head,
        ScratchMap& scratch);

  [[nodiscard]] bool is_planned() const { return parameters_.gangs > 0; }
  [[nodiscard]] bool launches_plan() const { return is_planned() && !parameters_.plans_itself; }
  [[nodiscard]] int workers() const { return workers_; }
  [[nodiscard]] int merge_ctas() const { return merge_ctas_; }

  [[nodiscard]] kernel::SplitParameters parameters(void* scratch) const;

 private:
  // Each gives the most rows of partial results.
  std::int64_t split_evenly(const Shape& shape, const Tiling& tiling, int tiles);
  std::int64_t plan(const Shape& shape, const Tiling& tiling, int row_tiles, ScratchMap& scratch);

  kernel::SplitParameters parameters_{};
  int workers_ = 0, merge_ctas_ = 0;
  bool spills_row_tiles_ = false;
  std::size_t planned_ = 0, merges_ = 0, merge_count_ = 0, row_tiles_ = 0, outputs_ = 0,
              statistics_ = 0;
};

}  // namespace tilewright::attention
