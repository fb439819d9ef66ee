#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstddef>

#include "core/problem.h"
#include "ops/arguments.h"
#include "ops/op.h"

namespace tilewright::worker {

at::ScalarType scalar_type(DType dtype);

// An undefined tensor gives an absent view.
TensorView view_of(const at::Tensor& tensor);

// The owning counterpart of Arguments, indexed by the op's slots. Copies share their memory.
struct Tensors {
  std::array<at::Tensor, Arguments::kMaxTensors> slots{};
  std::array<double, Arguments::kMaxScalars> scalars{};

  at::Tensor& operator[](std::size_t slot) { return slots.at(slot); }
  const at::Tensor& operator[](std::size_t slot) const { return slots.at(slot); }

  [[nodiscard]] Arguments arguments() const;
  [[nodiscard]] at::Device device() const { return slots.front().device(); }
};

// Like clone(), which would close the gaps of a view into a fused buffer.
at::Tensor clone_with_strides(const at::Tensor& tensor);

// Every bit set: NaN in each floating-point type, and -1 as a counter or a flag.
at::Tensor poisoned_bytes(std::size_t count, at::Device device);

// The inputs, with poisoned outputs added. An input that the op overwrites is replaced by a copy,
// so `inputs` can be used again.
Tensors with_outputs(const Problem& problem, Tensors inputs);

// Launches once on the current stream, with poisoned scratch.
void launch(const Plan& plan, const Tensors& tensors);

}  // namespace tilewright::worker
