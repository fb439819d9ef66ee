#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "formats/row.h"

// Rows that are well formed and cannot be true. Imports refuse them, but a store may hold some.
namespace tilewright {

// Says so, naming the key, if a result that passed has a time that no kernel can have taken.
std::optional<std::string> impossible_time(const Record& record);

// The end of tomorrow, in UTC. A later date comes from a wrong clock, and would be the newest for
// years, so it counts as older than any other.
class Horizon {
 public:
  explicit Horizon(std::time_t now = std::time(nullptr));

  // The first that is past it.
  [[nodiscard]] const std::string& timestamp() const { return timestamp_; }

  // The newer has the greater.
  [[nodiscard]] std::pair<bool, std::string_view> recency(std::string_view timestamp) const {
    return {timestamp < timestamp_, timestamp};
  }
  // The same for a final, given its winner's timestamp: when it finished, or a negative number.
  [[nodiscard]] std::int64_t recency(const std::string& timestamp, std::int64_t finished_us) const;

  // Says so, naming the key, if the row has a date past it.
  [[nodiscard]] std::optional<std::string> future_date(const Row& row) const;

 private:
  std::int64_t microseconds_;
  std::string timestamp_;
};

// Either of the two.
std::optional<std::string> why_incredible(const Row& row, const Horizon& horizon);

}  // namespace tilewright
