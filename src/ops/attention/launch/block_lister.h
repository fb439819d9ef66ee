#pragma once

#include <cstddef>
#include <optional>

#include "cuda/kernel.h"
#include "ops/attention/binding.h"
#include "ops/attention/launch/layout.h"

namespace tilewright::attention {

// Bytes that lie side by side, and are broadcast where an axis has one.
kernel::Matrices table_of(const kernel::RowNumbers& rows, int columns);

// The launches that turn a call's masks into its tiles' lists of KV blocks, and order the tiles.
// See kernel_templates/attention/sparse/launches.cuh.
class BlockLister {
 public:
  // The module must outlive this. The GPU runs `workers` tiles at once.
  BlockLister(const cuda::Module& module, const Shape& family, int block_keys, int workers,
              const Gpu& gpu);

  [[nodiscard]] std::size_t scratch_bytes(const Binding& call, const Layout& layout) const;

  // Queues the work, and points the call's parameters at its results.
  void launch(Binding& call, const Layout& layout, void* scratch, CUstream stream) const;

 private:
  struct Places;
  [[nodiscard]] Places places(const Binding& call, const Layout& layout) const;

  int block_keys_, workers_;
  std::optional<cuda::Kernel> sort_, tabulate_;
  cuda::Kernel list_, order_;
};

}  // namespace tilewright::attention
