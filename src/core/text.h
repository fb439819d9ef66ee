#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tilewright {

// ASCII only, whatever the host's locale.
std::string lower_case(std::string_view text);

// With control characters, bidirectional controls and bytes that are not UTF-8 spelled as escapes.
// Names and messages come from files, and could otherwise forge a line or drive the terminal.
std::string printable(std::string_view text);

// What follows "unknown key 'x'" in a message: "did you mean 'y'?" if a name is close, else the
// list of names.
std::string suggest(std::string_view typed, std::span<const std::string> names);

}  // namespace tilewright
