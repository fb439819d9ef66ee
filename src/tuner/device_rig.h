#pragma once

#include <memory>

#include "core/cores.h"
#include "tuner/monitored_device.h"
#include "tuner/trials.h"
#include "tuner/worker_device.h"

namespace tilewright::tuner {

struct RigOptions {
  int jobs = usable_cores();        // how many compilers run at once
  bool has_waiting_caller = false;  // see MonitoredDevice
};

// A real GPU with its worker and compilers. Nothing starts until it is needed.
class DeviceRig {
 public:
  // Throws ErrorKind::unavailable if there is no such GPU. It uses the sibling's compilers, so
  // that a machine's cards compile each kernel once between them.
  explicit DeviceRig(int ordinal, const RigOptions& options = {},
                     const DeviceRig* sibling = nullptr);
  DeviceRig(const DeviceRig&) = delete;
  DeviceRig& operator=(const DeviceRig&) = delete;

  Trials& trials() { return trials_; }

 private:
  struct Compilers;

  WorkerDevice worker_;
  MonitoredDevice device_;
  std::shared_ptr<Compilers> compilers_;
  Trials trials_;
};

}  // namespace tilewright::tuner
