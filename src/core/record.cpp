#include "core/record.h"

#include <fmt/chrono.h>

#include <ctime>
#include <random>

namespace tilewright {

std::optional<BaselineTime> Record::faster_baseline() const {
  if (!final || !final->fastest_baseline || samples_ms.empty()) return std::nullopt;
  if (final->fastest_baseline->median_ms >= median_ms()) return std::nullopt;
  return final->fastest_baseline;
}

std::string utc_timestamp(std::time_t time) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(time));
}

std::string new_run_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string_view precision_of(const Problem& problem) { return problem.text("precision", "exact"); }

}  // namespace tilewright
