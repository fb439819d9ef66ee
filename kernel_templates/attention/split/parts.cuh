// Split-KV: several workers each take a part of one tile's keys, and leave their rows' state in
// scratch for one more launch to merge.
//
//   plan.cuh       where only the device knows the lengths, deals out the parts by them
//   own_plan.cuh   does so for a small batch, without a launch
//   parts.cuh      gives a worker its parts: from a plan, or else one of an even split
//   merge.cuh      turns the parts into the output
#pragma once

#include "attention/config.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

DEVICE bool is_planned(const WorkParameters& p) {
  return kBalanced && (!kSplitsEvenly || p.split.planned != nullptr);
}

// A worker's place among its parts.
class PartCursor {
 public:
  PartCursor() = default;
  DEVICE explicit PartCursor(const WorkParameters& p)
      : index_(is_planned(p) ? p.split.gang.quotient(worker()) : worker()) {
    if (is_planned(p) && planned(p).coord.row_tile == PlannedPart::kNone)
      index_ = PlannedPart::kNone;
  }

  static DEVICE int worker() { return blockIdx.x / (kWorkRows / kTileM); }

  DEVICE bool has_part() const { return index_ != PlannedPart::kNone; }
  DEVICE void advance(const WorkParameters& p) {
    index_ = is_planned(p) ? planned(p).next : PlannedPart::kNone;
  }

  DEVICE const PlannedPart& planned(const WorkParameters& p) const {
    return p.split.planned[index_];
  }
  static DEVICE int seat(const WorkParameters& p) { return p.split.gang.remainder(worker()); }

  // Of an even split.
  DEVICE int tile(const WorkParameters& p) const { return p.split.tiles.remainder(index_); }
  DEVICE int part(const WorkParameters& p) const { return p.split.tiles.quotient(index_); }

  // Where the first of the part's `rows` rows goes; negative if it is the whole tile.
  DEVICE int slot(const WorkParameters& p, int rows) const {
    const SplitParameters& split = p.split;
    if (is_planned(p)) return planned(p).slot < 0 ? -1 : planned(p).slot + seat(p) * rows;
    return split.parts.value == 1 ? -1 : (tile(p) * split.parts.value + part(p)) * split.rows;
  }

 private:
  int index_;
};

}  // namespace tilewright::kernel
