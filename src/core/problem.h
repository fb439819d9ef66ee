#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>

namespace tilewright {

// Flags are the integers 0 and 1.
using Value = std::variant<std::int64_t, std::string>;
using Values = std::map<std::string, Value, std::less<>>;

std::string to_string(const Value& value);

// An op with what the host knows that changes its speed. `Op::parse` makes these: it spells each
// key one way and leaves out values at their default, so a new key keeps old records valid.
struct Problem {
  std::string op;
  Values values;

  // "attention batch=1 dtype=bf16 ...": equal problems have equal keys.
  [[nodiscard]] std::string key() const;

  [[nodiscard]] std::int64_t integer(std::string_view name, std::int64_t absent = 0) const;
  // For a key whose limits fit an int.
  [[nodiscard]] int size(std::string_view name, int absent = 0) const {
    return static_cast<int>(integer(name, absent));
  }
  [[nodiscard]] bool flag(std::string_view name) const { return integer(name) != 0; }
  [[nodiscard]] std::string_view text(std::string_view name, std::string_view absent = {}) const;

  bool operator==(const Problem&) const = default;
};

// Undoes Problem::key().
Problem problem_of_key(std::string_view key);

}  // namespace tilewright
