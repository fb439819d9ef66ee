#pragma once

#include <cstddef>

#include "core/messages.h"

namespace tilewright::tuner {

struct DeviceInfo {
  Gpu gpu;
  Toolchain toolchain;
  std::size_t memory_bytes = 0;
};

// All that the tuner sees of a GPU.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  // Says that requests will follow, so that a slow start can overlap other work.
  virtual void wake() {}

  // A contender that crashes or hangs has that as its outcome. Throws ErrorKind::unavailable if
  // the device can serve no request, and another Error if it cannot serve this workload.
  virtual Reply measure(const Request& request) = 0;
};

}  // namespace tilewright::tuner
