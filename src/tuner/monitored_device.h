#pragma once

#include "tuner/device.h"
#include "tuner/interrupt.h"
#include "tuner/nvml.h"

namespace tilewright::tuner {

// Adds to each reply what may have disturbed its timing: "throttled", "shared".
class MonitoredDevice final : public Device {
 public:
  // A caller that has a context on the GPU, and waits for us, disturbs nothing. It must say so
  // itself, since in a container NVML's process ids are the host's and identify nobody.
  MonitoredDevice(Device& device, Probe probe, bool has_waiting_caller = false);

  [[nodiscard]] const DeviceInfo& info() const override { return device_->info(); }
  void wake() override { device_->wake(); }
  Reply measure(const Request& request) override;

 private:
  Device* device_;
  Probe probe_;
  unsigned own_processes_;  // the worker, and any waiting caller
  CardState state_;
  Clock::time_point next_probe_;
};

}  // namespace tilewright::tuner
