#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"

namespace tilewright {

// A part of a JSON document that knows its path. Asking for the wrong type throws
// ErrorKind::usage: "'lat_ms.p50' must be a number, not "fast"". It must not outlive its parent.
class Field {
 public:
  explicit Field(const nlohmann::ordered_json& root) : value_(&root) {}

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] const nlohmann::ordered_json& json() const { return *value_; }

  [[nodiscard]] Field at(std::string_view key) const;
  // Empty if the key is absent or null.
  [[nodiscard]] std::optional<Field> find(std::string_view key) const;
  [[nodiscard]] std::vector<Field> members() const;
  // Without those that are null or NaN, which is how a table gives back a key that was left out.
  [[nodiscard]] std::vector<Field> filled_members() const;
  [[nodiscard]] std::vector<Field> elements() const;

  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] double duration() const;  // finite and not negative
  // 8.0 will do for 8.
  [[nodiscard]] std::int64_t integer(std::int64_t least = INT64_MIN,
                                     std::int64_t most = INT64_MAX) const;
  [[nodiscard]] int count() const { return static_cast<int>(integer(0, INT32_MAX)); }
  // For Op::parse, which judges it.
  [[nodiscard]] Value key_value() const;

  // `expected` reads like "a number".
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  Field(const nlohmann::ordered_json& value, const Field& parent, std::string_view name)
      : value_(&value), parent_(&parent), name_(name) {}

  [[nodiscard]] const nlohmann::ordered_json::object_t& object() const;
  [[nodiscard]] std::string path() const;

  const nlohmann::ordered_json* value_;
  const Field* parent_ = nullptr;
  std::string_view name_;
};

}  // namespace tilewright
