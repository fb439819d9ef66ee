#include "formats/credibility.h"

#include <algorithm>

namespace tilewright {
namespace {

constexpr std::int64_t kSecondsInADay = 86'400;
constexpr std::int64_t kMicrosecondsInASecond = 1'000'000;

bool is_possible(double milliseconds) {
  return milliseconds >= 1e-6 && milliseconds <= 1e3 * kSecondsInADay;
}

std::string describe_time(std::string_view key, double milliseconds) {
  return fmt::format("'{}' has the impossible time {} ms: a call takes from 1 ns to a day", key,
                     milliseconds);
}

}  // namespace

std::optional<std::string> impossible_time(const Record& record) {
  if (record.status != Status::ok) return std::nullopt;
  const auto sample = std::ranges::find_if_not(record.samples_ms, is_possible);
  if (sample != record.samples_ms.end()) return describe_time("lat_ms.raw_times", *sample);
  if (!record.final || !record.final->fastest_baseline) return std::nullopt;
  const double rival_ms = record.final->fastest_baseline->median_ms;
  if (is_possible(rival_ms)) return std::nullopt;
  return describe_time("tuning.final.fastest_baseline.p50", rival_ms);
}

Horizon::Horizon(std::time_t now)
    : microseconds_((now / kSecondsInADay + 2) * kSecondsInADay * kMicrosecondsInASecond),
      timestamp_(utc_timestamp(microseconds_ / kMicrosecondsInASecond)) {}

std::int64_t Horizon::recency(const std::string& timestamp, std::int64_t finished_us) const {
  if (timestamp >= timestamp_) return INT64_MIN + std::max<std::int64_t>(finished_us, 0);
  if (finished_us < microseconds_) return finished_us;
  // Stores hold finals that were dated just after a future one, so as to replace it.
  std::tm time{};
  if (strptime(timestamp.c_str(), "%FT%T", &time) == nullptr) return 0;
  return timegm(&time) * kMicrosecondsInASecond;
}

std::optional<std::string> Horizon::future_date(const Row& row) const {
  const auto describe = [](std::string_view key, const std::string& date) {
    return fmt::format(
        "'{}' is {}, past tomorrow: its machine's clock is wrong, or this one's ({})", key, date,
        utc_timestamp());
  };
  if (row.summary.timestamp >= timestamp_) return describe("ts", row.summary.timestamp);
  if (!row.record || !row.record->final) return std::nullopt;
  const std::int64_t finished_us = row.record->final->finished_us;
  if (finished_us < microseconds_) return std::nullopt;
  return describe("tuning.final.finished_us", utc_timestamp(finished_us / kMicrosecondsInASecond));
}

std::optional<std::string> why_incredible(const Row& row, const Horizon& horizon) {
  if (auto why = horizon.future_date(row)) return why;
  return row.record ? impossible_time(*row.record) : std::nullopt;
}

}  // namespace tilewright
