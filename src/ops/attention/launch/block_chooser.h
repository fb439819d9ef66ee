#pragma once

#include <cstddef>

#include "attention/density/parameters.cuh"
#include "cuda/kernel.h"
#include "ops/attention/binding.h"

namespace tilewright::attention {

// The launches of `density`. See kernel_templates/attention/density/launches.cuh.
class BlockChooser {
 public:
  // The module must outlive this.
  BlockChooser(const cuda::Module& module, const Shape& family, const Gpu& gpu);

  [[nodiscard]] static std::size_t scratch_bytes(const Shape& shape);

  // Before attention, this fills the call's block mask.
  void choose(const Binding& call, void* scratch, CUstream stream) const;
  // After it, this adds the dropped blocks to its outputs.
  void approximate(const Binding& call, void* scratch, CUstream stream) const;

 private:
  cuda::Kernel pool_, estimate_, choose_, approximate_;
};

}  // namespace tilewright::attention
