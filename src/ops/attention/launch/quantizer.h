#pragma once

#include <cstddef>
#include <optional>

#include "attention/quant/parameters.cuh"
#include "cuda/kernel.h"
#include "ops/attention/binding.h"

namespace tilewright::attention {

// The launches that turn a call's keys, and with FP8 its values, into 8 bits.
class Quantizer {
 public:
  // `settings` holds all that the module was compiled with. The module must outlive this.
  Quantizer(const cuda::Module& module, const Shape& family, const Config& settings,
            const Gpu& gpu);

  [[nodiscard]] std::size_t scratch_bytes(const Binding& call) const;

  // Queues the work, and gives the attention kernel's parameters, but for their tensor map.
  kernel::QuantizedParameters launch(const Binding& call, void* scratch, CUstream stream) const;

 private:
  struct Places;
  [[nodiscard]] Places places(const Binding& call) const;

  int keys_;
  bool has_fp8_;
  std::optional<cuda::Kernel> find_seen_;
  cuda::Kernel gather_, smooth_, quantize_;
};

}  // namespace tilewright::attention
