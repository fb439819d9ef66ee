#pragma once

#include <array>
#include <cstddef>

#include "core/problem.h"
#include "libtorch/tensor.h"
#include "ops/arguments.h"
#include "ops/op.h"

namespace tilewright::worker {

using torch::Sizes, torch::Tensor, torch::Type;

Type type_of(DType dtype);

// An undefined tensor gives an absent view.
TensorView view_of(const Tensor& tensor);

// The owning counterpart of Arguments, indexed by the op's slots. Copies share their memory.
struct Tensors {
  std::array<Tensor, Arguments::kMaxTensors> slots{};
  std::array<double, Arguments::kMaxScalars> scalars{};

  Tensor& operator[](std::size_t slot) { return slots.at(slot); }
  const Tensor& operator[](std::size_t slot) const { return slots.at(slot); }

  [[nodiscard]] Arguments arguments() const;
  [[nodiscard]] torch::Device device() const;
};

// Like clone(), which would close the gaps of a view into a fused buffer.
Tensor clone_with_strides(const Tensor& tensor);

// Every bit set: NaN in each floating-point type, and -1 as a counter or a flag.
Tensor poisoned_bytes(std::size_t count, torch::Device device);

// The inputs, with poisoned outputs added. An input that the op overwrites is replaced by a copy,
// so `inputs` can be used again.
Tensors with_outputs(const Problem& problem, Tensors inputs);

// Launches once on the current stream, with poisoned scratch.
void launch(const Plan& plan, const Tensors& tensors);

}  // namespace tilewright::worker
