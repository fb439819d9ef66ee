#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/config.h"

namespace tilewright {

// A template's parameters, their values, and the SQL expressions that a legal point satisfies.
// Expressions can also name facts: what is known of the problem and the GPU.
class Space {
 public:
  struct Axis {
    std::string name;
    std::vector<std::int64_t> values;  // the first is the default
  };

  static constexpr std::int64_t kMaxGridPoints = 10'000'000;

  // `origin` names the JSON in errors.
  static Space parse(std::string_view json, const std::string& origin);

  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }

  // The legal points, the most preferred first.
  [[nodiscard]] std::vector<Parameters> points(const Parameters& facts) const;
  [[nodiscard]] std::optional<Parameters> preferred(const Parameters& facts) const;
  [[nodiscard]] bool contains(const Parameters& point, const Parameters& facts) const;

  // The values that follow from a legal point, such as its threads and shared memory. The host and
  // the kernel both take them from here.
  [[nodiscard]] Parameters derive(const Parameters& point, const Parameters& facts) const;
  [[nodiscard]] const auto& derived() const { return derived_; }

 private:
  [[nodiscard]] std::string relation(const std::vector<Axis>& axes, const Parameters& facts) const;
  [[nodiscard]] std::vector<Parameters> select(const std::vector<Axis>& axes,
                                               const Parameters& facts, int limit) const;

  std::string origin_;
  std::vector<Axis> axes_;
  std::vector<std::pair<std::string, std::string>> derived_;  // name and expression
  std::vector<std::string> constraints_;
  std::vector<std::string> preferences_;
};

}  // namespace tilewright
