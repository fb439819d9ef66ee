#pragma once

#include <functional>

#include "tuner/device.h"
#include "tuner/interrupt.h"

namespace tilewright::tuner {

struct CardState {
  unsigned long long clock_reasons = 0;  // NVML's bits for what holds the clocks down
  unsigned processes = 0;                // with a context on the card, our worker included
};

using Probe = std::function<CardState()>;

// Reads a CUDA device's state through NVML, loaded on first use. What NVML cannot tell stays 0.
Probe nvml_probe(int ordinal);

// Adds to each reply what may have disturbed its timing: "throttled", "shared".
class MonitoredDevice final : public Device {
 public:
  MonitoredDevice(Device& device, Probe probe);

  [[nodiscard]] const DeviceInfo& info() const override { return device_->info(); }
  void wake() override { device_->wake(); }
  Reply measure(const Request& request) override;

 private:
  Device* device_;
  Probe probe_;
  CardState state_;
  Clock::time_point next_probe_;
};

}  // namespace tilewright::tuner
