#pragma once

#include <cstdint>

#include "libtorch/tensor.h"

namespace tilewright::worker {

using torch::Tensor;

// An element passes if |actual - expected| <= atol + rtol * |expected|. With both at 0, its bits
// must match.
struct Tolerance {
  double rtol = 0;
  double atol = 0;
};

struct Comparison {
  std::int64_t mismatches = 0;
  double absmax = 0;  // the maximum, mean and mean square of |actual - expected|
  double mae = 0;
  double mse = 0;
  double rel_l1 = 0;  // its sum, over that of |expected|

  [[nodiscard]] bool ok() const { return mismatches == 0; }
};

// `expected` is first rounded to the dtype of `actual`. NaN never passes a tolerance, and an
// infinity passes only where the same one is expected.
Comparison compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance);

// The L1 or L2 norm of the difference over that of `exact`, in fp64.
double relative_error(const Tensor& actual, const Tensor& exact, int norm = 2);

}  // namespace tilewright::worker
