#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/text.h"

namespace tilewright {

// An enum takes part by declaring `names_of(Enum)`: its values' names, in order from 0.
template <class Enum>
concept NamedEnum = requires(Enum value) { names_of(value); };

template <NamedEnum Enum>
std::string_view name_of(Enum value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

// Takes any letter case. `what` names the setting in the ErrorKind::usage that it throws.
template <NamedEnum Enum>
Enum parse_name(std::string_view typed, std::string_view what) {
  const auto names = names_of(Enum{});
  const std::string lower = lower_case(typed);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == lower) return static_cast<Enum>(i);
  }
  throw Error(ErrorKind::usage, "unknown {} '{}'; {}", what, typed,
              suggest(typed, std::vector<std::string>(names.begin(), names.end())));
}

}  // namespace tilewright
