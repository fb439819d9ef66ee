#include "core/problem.h"

namespace tilewright {

std::string to_string(const Value& value) {
  const auto* number = std::get_if<std::int64_t>(&value);
  return number != nullptr ? std::to_string(*number) : std::get<std::string>(value);
}

std::string Problem::key() const {
  std::string key = op;
  for (const auto& [name, value] : values) ((key += ' ') += name) += '=' + to_string(value);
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
