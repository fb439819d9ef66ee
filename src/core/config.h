#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace tilewright {

using Parameters = std::map<std::string, std::int64_t, std::less<>>;

// A template and a value for each of its parameters.
struct Config {
  std::string template_name;
  Parameters parameters;

  // "hopper keys=128 rows=128 ...": equal configs have equal keys.
  [[nodiscard]] std::string key() const;

  // Throws if the config lacks the parameter.
  [[nodiscard]] int at(std::string_view name) const;

  bool operator==(const Config&) const = default;
};

}  // namespace tilewright
