#include "worker/compare.h"

#include <fmt/ranges.h>

#include <cmath>

#include "core/error.h"
#include "libtorch/dispatcher.h"

namespace tilewright::worker {
namespace {

using torch::call, torch::Type;

// Bounds the fp32 temporaries, which for a whole output can be gigabytes.
constexpr std::int64_t kChunkElements = std::int64_t{1} << 25;

Tensor bits(const Tensor& values) {
  if (!is_floating(values.type())) return values;
  return values.view(values.element_size() == 2 ? Type::int16 : Type::int32);
}

}  // namespace

Comparison compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.sizes() != expected.sizes()) {
    throw Error(ErrorKind::usage, "an output of shape {} was expected to have shape {}",
                actual.sizes(), expected.sizes());
  }
  const std::int64_t count = actual.numel();
  if (count == 0) return {};
  const bool exact = tolerance.rtol == 0 && tolerance.atol == 0;
  const Tensor all_actual = actual.reshape({count});
  const Tensor all_expected = expected.reshape({count});

  Tensor sums = torch::full({4}, 0, actual.options().of(Type::fp64));
  Tensor worst = torch::full({}, 0, actual.options().of(Type::fp32));
  for (std::int64_t start = 0; start < count; start += kChunkElements) {
    const Tensor got = all_actual.slice(0, start, start + kChunkElements);
    const Tensor wanted = all_expected.slice(0, start, start + kChunkElements).to(got.type());
    const Tensor wide_got = got.to(Type::fp32);
    const Tensor wide_wanted = wanted.to(Type::fp32);
    const Tensor missed =
        exact
            ? bits(got).ne(bits(wanted))
            : call("isclose", wide_got, wide_wanted, tolerance.rtol, tolerance.atol).logical_not();
    // Equal infinities differ by 0, not by NaN.
    const Tensor error = wide_got.sub(wide_wanted).abs().masked_fill_(got.eq(wanted), 0);
    sums.add_(
        torch::stack({missed.sum().to(Type::fp64), error.sum().to(Type::fp64),
                      error.square().sum().to(Type::fp64),
                      call("nan_to_num_", wide_wanted.abs(), std::optional(0.0), std::optional(0.0))
                          .sum()
                          .to(Type::fp64)}));
    worst = call("maximum", worst, error.max());
  }
  sums = sums.to(torch::kCpu);
  const auto total_error = sums[1].item<double>();
  return {.mismatches = sums[0].item<std::int64_t>(),
          .absmax = worst.item<double>(),
          .mae = total_error / static_cast<double>(count),
          .mse = sums[2].item<double>() / static_cast<double>(count),
          .rel_l1 = total_error == 0 ? 0 : total_error / sums[3].item<double>()};
}

double relative_error(const Tensor& actual, const Tensor& exact, int norm) {
  const auto length = [&](const Tensor& values) {
    return norm == 1 ? values.abs().sum().item<double>()
                     : std::sqrt(values.square().sum().item<double>());
  };
  const Tensor wide = exact.to(Type::fp64);
  const double difference = length(actual.to(Type::fp64).sub(wide));
  return difference == 0 ? 0 : difference / length(wide);
}

}  // namespace tilewright::worker
