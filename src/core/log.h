#pragma once

#include <spdlog/logger.h>

namespace tilewright {

// Writes to stderr. It is not registered with spdlog, so a host program's loggers stay as they are.
// Each message is one line, passed through printable().
// TILEWRIGHT_LOG sets the level: debug, info (the default), warning, error or off.
spdlog::logger& logger();

}  // namespace tilewright
