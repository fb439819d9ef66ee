#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"

// JSON as Python's json module reads and writes it, bare NaN and Infinity included.
namespace tilewright {

inline constexpr std::size_t kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxJsonKeys = 1024;  // in one object

class JsonError : public Error {
 public:
  JsonError(std::size_t line, std::string_view why)
      : Error(ErrorKind::usage, "{}", why), line_(line) {}

  [[nodiscard]] std::size_t line() const { return line_; }

 private:
  std::size_t line_;
};

// Told of each object as it opens. The outermost value has depth 0.
using ObjectObserver = std::function<void(std::size_t depth, std::size_t line)>;

// Throws JsonError on bad syntax, a repeated key, or a text past the limits above.
nlohmann::ordered_json parse_json(std::string_view text, const ObjectObserver& observer = {});

// The same, over what `tree` held. For a text of the same shape, that allocates next to nothing.
void parse_json_over(nlohmann::ordered_json& tree, std::string_view text,
                     const ObjectObserver& observer = {});

// Spells values as json.dumps does, with no tree in between. Bytes that are not UTF-8 become
// U+FFFD.
class JsonWriter {
 public:
  JsonWriter& open_object() { return open('{'); }
  JsonWriter& close_object() { return close('}'); }
  JsonWriter& open_array() { return open('['); }
  JsonWriter& close_array() { return close(']'); }

  JsonWriter& key(std::string_view name);
  JsonWriter& text(std::string_view value);
  JsonWriter& integer(std::int64_t value);
  JsonWriter& number(double value);
  JsonWriter& boolean(bool value) { return literal(value ? "true" : "false"); }
  JsonWriter& null() { return literal("null"); }
  JsonWriter& tree(const nlohmann::ordered_json& value);

  [[nodiscard]] std::string take() { return std::move(json_); }

 private:
  JsonWriter& literal(std::string_view spelling);
  JsonWriter& open(char bracket);
  JsonWriter& close(char bracket);

  std::string json_;
  bool follows_value_ = false;
};

std::string dump_json(const nlohmann::ordered_json& value);

}  // namespace tilewright
