#include "core/problem.h"

#include <fmt/core.h>

namespace tilewright {

std::string to_string(const Value& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::string Problem::key() const {
  std::string key = op;
  for (const auto& [name, value] : values) key += fmt::format(" {}={}", name, to_string(value));
  return key;
}

std::int64_t Problem::integer(std::string_view name, std::int64_t absent) const {
  const auto found = values.find(name);
  return found == values.end() ? absent : std::get<std::int64_t>(found->second);
}

std::string_view Problem::text(std::string_view name, std::string_view absent) const {
  const auto found = values.find(name);
  return found == values.end() ? absent : std::get<std::string>(found->second);
}

}  // namespace tilewright
