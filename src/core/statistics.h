#pragma once

#include <span>

namespace tilewright {

// Quantiles are those of the published records: sorted[floor(p * (n - 1))], always a real sample.
struct Spread {
  double p10 = 0;
  double p50 = 0;
  double p90 = 0;
  double mean = 0;
  double iqr = 0;

  // The published records' `has_warnings`.
  [[nodiscard]] bool is_noisy() const { return p50 > 0 && iqr / p50 > 0.1; }
};

// These throw ErrorKind::usage if there are no values.
Spread spread_of(std::span<const double> values);
double median(std::span<const double> values);
double geometric_mean(std::span<const double> values);

}  // namespace tilewright
