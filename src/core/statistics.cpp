#include "core/statistics.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include "core/error.h"

namespace tilewright {
namespace {

double count_of(std::span<const double> values) {
  if (values.empty()) throw Error(ErrorKind::usage, "a statistic needs at least one value");
  return static_cast<double>(values.size());
}

}  // namespace

Spread spread_of(std::span<const double> values) {
  const double count = count_of(values);
  std::vector<double> sorted(values.begin(), values.end());
  std::ranges::sort(sorted);
  const auto percentile = [&](std::size_t percent) {
    return sorted[percent * (sorted.size() - 1) / 100];
  };
  return {.p10 = percentile(10),
          .p50 = percentile(50),
          .p90 = percentile(90),
          .mean = std::accumulate(values.begin(), values.end(), 0.0) / count,
          .iqr = percentile(75) - percentile(25)};
}

double median(std::span<const double> values) { return spread_of(values).p50; }

double geometric_mean(std::span<const double> values) {
  double sum_of_logs = 0;
  for (const double value : values) sum_of_logs += std::log(value);
  return std::exp(sum_of_logs / count_of(values));
}

}  // namespace tilewright
