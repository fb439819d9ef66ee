#include "core/problem.h"

#include <charconv>
#include <sstream>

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

Problem problem_of_key(std::string_view key) {
  std::istringstream words{std::string(key)};
  Problem problem;
  words >> problem.op;
  for (std::string name, text; std::getline(words >> std::ws, name, '=') >> text;) {
    std::int64_t number = 0;
    const char* const end = text.data() + text.size();
    const bool is_number = std::from_chars(text.data(), end, number).ptr == end;
    problem.values[name] = is_number ? Value(number) : Value(text);
  }
  return problem;
}

}  // namespace tilewright
