#include "core/log.h"

#include <spdlog/sinks/stdout_sinks.h>

#include <iterator>
#include <memory>

#include "core/paths.h"
#include "core/text.h"

namespace tilewright {
namespace {

class OneLine final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& message, spdlog::memory_buf_t& line) override {
    fmt::format_to(std::back_inserter(line), "{}: {}: {}\n", message.logger_name,
                   spdlog::level::to_string_view(message.level),
                   printable({message.payload.data(), message.payload.size()}));
  }

  [[nodiscard]] std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<OneLine>();
  }
};

}  // namespace

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("tilewright", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_formatter(std::make_unique<OneLine>());
    made.set_level(
        spdlog::level::from_str(lower_case(environment("TILEWRIGHT_LOG").value_or("info"))));
    return made;
  }();
  return instance;
}

}  // namespace tilewright
