#pragma once

#include <fmt/core.h>

#include <cstdint>

namespace tilewright {

enum class LogLevel : std::uint8_t { debug, info, warning, error, off };

// Writes each message to stderr as one line, passed through printable().
class Logger {
 public:
  explicit Logger(LogLevel level) : level_(level) {}

  [[nodiscard]] LogLevel level() const { return level_; }

  template <class... Args>
  void log(LogLevel level, fmt::format_string<const Args&...> format, const Args&... args) const {
    if (level >= level_) write(level, format, fmt::make_format_args(args...));
  }
  template <class... Args>
  void debug(fmt::format_string<const Args&...> format, const Args&... args) const {
    log(LogLevel::debug, format, args...);
  }
  template <class... Args>
  void info(fmt::format_string<const Args&...> format, const Args&... args) const {
    log(LogLevel::info, format, args...);
  }
  template <class... Args>
  void warn(fmt::format_string<const Args&...> format, const Args&... args) const {
    log(LogLevel::warning, format, args...);
  }
  template <class... Args>
  void error(fmt::format_string<const Args&...> format, const Args&... args) const {
    log(LogLevel::error, format, args...);
  }

 private:
  static void write(LogLevel level, fmt::string_view format, fmt::format_args args);

  LogLevel level_;
};

// TILEWRIGHT_LOG sets its level, which is info by default.
const Logger& logger();

}  // namespace tilewright
