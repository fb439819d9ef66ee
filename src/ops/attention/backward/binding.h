#pragma once

#include <cstddef>

#include "attention/backward/parameters.cuh"
#include "ops/attention/backward/backward.h"
#include "ops/attention/binding.h"

namespace tilewright::attention::backward {

// A call's arguments, checked against its family.
struct Binding {
  Binding(const Shape& family, const Arguments& arguments);

  attention::Binding forward;
  kernel::Gradients gradients{};
  std::size_t d_mask_bytes = 0;

 private:
  void bind_rows(const Arguments& arguments);
  void bind_mask_gradient(const Shape& family, const Arguments& arguments);
};

}  // namespace tilewright::attention::backward
