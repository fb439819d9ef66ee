#include "worker/compare.h"

#include <ATen/ops/maximum.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "core/error.h"

namespace tilewright::worker {
namespace {

// Bounds the fp32 temporaries, which for a whole output can be gigabytes.
constexpr std::int64_t kChunkElements = std::int64_t{1} << 25;

at::Tensor bits(const at::Tensor& values) {
  return values.view(values.element_size() == 2 ? at::kShort : at::kInt);
}

}  // namespace

Comparison compare(const at::Tensor& actual, const at::Tensor& expected, Tolerance tolerance) {
  if (actual.sizes() != expected.sizes()) {
    throw Error(ErrorKind::usage, "an output of shape {} was expected to have shape {}",
                c10::str(actual.sizes()), c10::str(expected.sizes()));
  }
  const std::int64_t count = actual.numel();
  if (count == 0) return {};
  const bool exact = tolerance.rtol == 0 && tolerance.atol == 0;
  const at::Tensor all_actual = actual.reshape({count});
  const at::Tensor all_expected = expected.reshape({count});

  at::Tensor sums = at::zeros({4}, actual.options().dtype(at::kDouble));
  at::Tensor worst = at::zeros({}, actual.options().dtype(at::kFloat));
  for (std::int64_t start = 0; start < count; start += kChunkElements) {
    const at::Tensor got = all_actual.slice(0, start, start + kChunkElements);
    const at::Tensor wanted = all_expected.slice(0, start, start + kChunkElements).to(got.dtype());
    const at::Tensor wide_got = got.to(at::kFloat);
    const at::Tensor wide_wanted = wanted.to(at::kFloat);
    const at::Tensor missed =
        exact ? bits(got).ne(bits(wanted))
              : wide_got.isclose(wide_wanted, tolerance.rtol, tolerance.atol).logical_not();
    // Equal infinities differ by 0, not by NaN.
    const at::Tensor error = wide_got.sub(wide_wanted).abs_().masked_fill_(got.eq(wanted), 0);
    sums.add_(at::stack({missed.sum().to(at::kDouble), error.sum().to(at::kDouble),
                         error.square().sum().to(at::kDouble),
                         wide_wanted.abs().nan_to_num_(0, 0).sum().to(at::kDouble)}));
    worst = at::maximum(worst, error.max());
  }
  sums = sums.cpu();
  const auto total_error = sums[1].item<double>();
  return {.mismatches = sums[0].item<std::int64_t>(),
          .absmax = worst.item<double>(),
          .mae = total_error / static_cast<double>(count),
          .mse = sums[2].item<double>() / static_cast<double>(count),
          .rel_l1 = total_error == 0 ? 0 : total_error / sums[3].item<double>()};
}

double relative_error(const at::Tensor& actual, const at::Tensor& exact, int norm) {
  const at::Tensor wide = exact.to(at::kDouble);
  const auto difference = actual.to(at::kDouble).sub(wide).norm(norm).item<double>();
  return difference == 0 ? 0 : difference / wide.norm(norm).item<double>();
}

}  // namespace tilewright::worker
