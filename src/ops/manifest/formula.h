#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/config.h"

namespace tilewright::manifest {

inline constexpr std::size_t kMaxSizes = 4;

// A call's sizes, in the order of their names.
using SizeValues = std::array<std::int64_t, kMaxSizes>;

// Arithmetic on whole numbers that a launch can afford: SQL would take a lock and allocate. It is
// the part of a space's SQL with + - * / %, comparisons, AND, OR, NOT, ceil_div, min and max, and
// means the same.
class Formula {
 public:
  static constexpr std::size_t kMaxBytes = 500;

  // `key` names it in errors. It may use the `known` names. Throws ErrorKind::usage.
  Formula(std::string_view text, std::string key, std::span<const std::string> known);

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool is_just(std::string_view name) const;

  // With `fixed` values in place of their names, and every other name looked up in `sizes`.
  [[nodiscard]] Formula bound(const Parameters& fixed, std::span<const std::string> sizes) const;

  // Of a bound formula. Empty after a division by 0 or an overflow. Never allocates.
  [[nodiscard]] std::optional<std::int64_t> value(const SizeValues& sizes) const;
  // Throws ErrorKind::usage unless there is a value, and it is within these limits.
  [[nodiscard]] std::int64_t within(std::int64_t least, std::int64_t most,
                                    const SizeValues& sizes = {}) const;

 private:
  class Parser;
  enum class Kind : std::uint8_t;

  struct Node {
    Kind kind;
    std::int64_t number = 0;  // a literal, or the index of a size
    std::string name{};
    std::size_t left = 0;
    std::size_t right = 0;
  };

  [[nodiscard]] std::optional<std::int64_t> value_of(const Node& node,
                                                     const SizeValues& sizes) const;
  static std::optional<std::int64_t> apply(Kind kind, std::int64_t a, std::int64_t b);

  std::string text_;
  std::string key_;
  std::vector<Node> nodes_;  // the root is last
};

}  // namespace tilewright::manifest
