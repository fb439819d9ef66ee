#pragma once

#include <cmath>
#include <vector>

#include "libtorch/dispatcher.h"
#include "worker/random.h"

// What tests ask of tensors, and the worker does not.
namespace tilewright::fixture {

inline torch::Tensor numbers(std::vector<double> values, torch::Type type) {
  return torch::from_blob(values.data(), {std::ssize(values)}, {1}, torch::Type::fp64)
      .clone()
      .to(type);
}

inline torch::Tensor normal_like(const torch::Tensor& tensor, std::uint64_t seed) {
  return worker::Random(seed).normal(tensor.sizes(), tensor.options());
}

inline torch::Tensor sum_along(const torch::Tensor& tensor, std::int64_t axis) {
  return torch::call("sum.dim_IntList", tensor, std::optional(torch::Sizes{axis}), true);
}

inline torch::Tensor mean_along(const torch::Tensor& tensor, int axis) {
  return sum_along(tensor, axis).mul(1.0 / static_cast<double>(tensor.size(axis)));
}

inline bool is_finite(const torch::Tensor& tensor) { return tensor.abs().lt(HUGE_VAL).all(); }

}  // namespace tilewright::fixture
