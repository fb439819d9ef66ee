#include "core/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace tilewright {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string suggest(std::string_view typed, std::span<const std::string> names) {
  const std::string lower = lower_case(typed);
  const auto distance = [&](const std::string& name) {
    return edit_distance(lower, lower_case(name));
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest != names.end() && 2 * distance(*nearest) <= nearest->size()) {
    return fmt::format("did you mean '{}'?", *nearest);
  }
  return fmt::format("use one of {}", fmt::join(names, ", "));
}

}  // namespace tilewright
