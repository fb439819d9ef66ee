#include "core/log.h"

#include <spdlog/sinks/stdout_sinks.h>

#include <memory>

#include "core/paths.h"
#include "core/text.h"

namespace tilewright {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("tilewright", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%n: %l: %v");
    made.set_level(
        spdlog::level::from_str(lower_case(environment("TILEWRIGHT_LOG").value_or("info"))));
    return made;
  }();
  return instance;
}

}  // namespace tilewright
