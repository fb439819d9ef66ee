#include "tuner/monitored_device.h"

#include <utility>

namespace tilewright::tuner {
namespace {

// Hardware slowdown, the two thermal ones, and the power brake. The ordinary power cap is left
// out: every fast kernel reaches it.
constexpr unsigned long long kSlowdowns = 0x08 | 0x20 | 0x40 | 0x80;
// A probe can take as long as a screening.
constexpr std::chrono::seconds kProbeInterval{1};

}  // namespace

MonitoredDevice::MonitoredDevice(Device& device, Probe probe, bool has_waiting_caller)
    : device_(&device), probe_(std::move(probe)), own_processes_(has_waiting_caller ? 2 : 1) {}

Reply MonitoredDevice::measure(const Request& request) {
  Reply reply = device_->measure(request);
  if (Clock::now() >= next_probe_) {
    state_ = probe_();
    next_probe_ = Clock::now() + kProbeInterval;
  }
  if ((state_.clock_reasons & kSlowdowns) != 0) reply.warnings.emplace_back("throttled");
  if (state_.processes > own_processes_) reply.warnings.emplace_back("shared");
  return reply;
}

}  // namespace tilewright::tuner
