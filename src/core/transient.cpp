#include "core/transient.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace tilewright {
namespace {

// NVRTC reports these as errors in the source.
constexpr std::array<std::string_view, 3> kMachineFaults{
    "out of memory", "memory allocation failure", "open source file"};

// SIGHUP, SIGINT, SIGKILL and SIGTERM, which no kernel's fault raises.
constexpr std::array<std::string_view, 4> kKilledWorker{
    "the worker died of signal 1", "the worker died of signal 2", "the worker died of signal 9",
    "the worker died of signal 15"};

bool is_nvrtcs_verdict(std::string_view message) {
  const std::string_view headline = message.substr(0, message.find('\n'));
  if (!headline.ends_with("NVRTC_ERROR_COMPILATION") &&
      !headline.ends_with("NVRTC_ERROR_INVALID_OPTION")) {
    return false;
  }
  const std::string log = lower_case(message);
  return std::ranges::none_of(kMachineFaults,
                              [&](std::string_view fault) { return log.find(fault) != log.npos; });
}

}  // namespace

bool is_transient(Status status, std::string_view message) {
  switch (status) {
    case Status::compile_failed:
      return !is_nvrtcs_verdict(message);
    case Status::timed_out:
      return message.starts_with("NVRTC did not finish");
    case Status::crashed:
      return std::ranges::count(kKilledWorker, message) != 0;
    default:
      return false;
  }
}

}  // namespace tilewright
