#pragma once

#include <cstddef>

#include "ops/attention/backward/binding.h"
#include "ops/attention/launch/scratch_map.h"

namespace tilewright::attention::backward {

// What the host needs to know of a config to share out the work.
struct Tiling {
  // `settings` holds a config's parameters and derived values.
  Tiling(const Config& settings, int workers_at_once);

  int queries, keys, abreast, band, workers;
  bool zigzags;
  std::size_t slab_bytes, row_terms_bytes, partial_bytes;
};

// Chooses the order of a call's tiles, and which are cut.
kernel::ItemOrder order_of(const attention::Shape& shape, const Tiling& tiling);

// One call's grids and its use of scratch.
class Layout {
 public:
  Layout(const Binding& call, const Tiling& tiling);

  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_.bytes(); }
  // All but the tensor maps.
  [[nodiscard]] kernel::BackwardParameters parameters(const Binding& call, void* scratch) const;

 private:
  void place_cells(const attention::Binding& call, const Tiling& tiling);

  kernel::ItemOrder order_;
  int query_blocks_, slabs_;
  kernel::Cells cells_{};
  kernel::Matrices table_;

  ScratchMap scratch_;
  std::size_t row_terms_, dq_sums_, turns_, sink_sums_, partials_, key_spans_;
  std::size_t cells_at_ = 0, table_at_ = 0;
};

}  // namespace tilewright::attention::backward
