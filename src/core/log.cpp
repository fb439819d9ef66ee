#include "core/log.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "core/paths.h"
#include "core/text.h"

namespace tilewright {
namespace {

constexpr std::array<std::string_view, 5> kLevels{"debug", "info", "warning", "error", "off"};

LogLevel chosen_level() {
  const std::string name = lower_case(environment("TILEWRIGHT_LOG").value_or(""));
  const auto* found = std::ranges::find(kLevels, name == "warn" ? "warning" : name);
  return found == kLevels.end() ? LogLevel::info : static_cast<LogLevel>(found - kLevels.begin());
}

}  // namespace

// One call writes the whole line, so those of two threads do not mix.
void Logger::write(LogLevel level, fmt::string_view format, fmt::format_args args) {
  const std::string line =
      fmt::format("tilewright: {}: {}\n", kLevels.at(static_cast<std::size_t>(level)),
                  printable(fmt::vformat(format, args)));
  std::fputs(line.c_str(), stderr);
}

const Logger& logger() {
  static const Logger instance(chosen_level());
  return instance;
}

}  // namespace tilewright
