#include "tuner/monitored_device.h"

#include <string>
#include <utility>

#include "core/log.h"
#include "cuda/driver.h"
#include "cuda/library.h"

namespace tilewright::tuner {
namespace {

// Hardware slowdown, the two thermal ones, and the power brake. The ordinary power cap is left
// out: every fast kernel reaches it.
constexpr unsigned long long kSlowdowns = 0x08 | 0x20 | 0x40 | 0x80;
// A probe can take as long as a screening.
constexpr std::chrono::seconds kProbeInterval{1};

// NVML numbers its devices in another order than CUDA does.
std::string pci_address(int ordinal) {
  const cuda::Driver& api = cuda::driver();
  CUdevice device = 0;
  cuda::check(api.cuDeviceGet(&device, ordinal), "opening the GPU");
  const auto part = [&](CUdevice_attribute attribute) {
    int value = 0;
    cuda::check(api.cuDeviceGetAttribute(&value, attribute, device), "reading the GPU's address");
    return value;
  };
  return fmt::format("{:08x}:{:02x}:{:02x}.0", part(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                     part(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID), part(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
}

// PyTorch's wheels bring no nvml.h, so the four calls are declared here. Each returns 0 on success.
Probe open_nvml(int ordinal) {
  const cuda::Library nvml("libnvidia-ml.so.1", "cannot load NVML");
  int (*initialise)() = nullptr;
  int (*find_device)(const char* pci_address, void** device) = nullptr;
  int (*clock_reasons)(void* device, unsigned long long* reasons) = nullptr;
  int (*processes)(void* device, unsigned* count, void* details) = nullptr;
  nvml.bind(initialise, "nvmlInit_v2");
  nvml.bind(find_device, "nvmlDeviceGetHandleByPciBusId_v2");
  nvml.bind(clock_reasons, "nvmlDeviceGetCurrentClocksThrottleReasons");
  nvml.bind(processes, "nvmlDeviceGetComputeRunningProcesses_v3");

  void* device = nullptr;
  if (initialise() != 0 || find_device(pci_address(ordinal).c_str(), &device) != 0) {
    throw Error(ErrorKind::unavailable, "NVML does not know device {}", ordinal);
  }
  return [=] {
    CardState state;
    if (clock_reasons(device, &state.clock_reasons) != 0) state.clock_reasons = 0;
    // Given no room for their details, it fails and leaves their number.
    processes(device, &state.processes, nullptr);
    return state;
  };
}

}  // namespace

Probe nvml_probe(int ordinal) {
  return [ordinal, opened = Probe()]() mutable {
    try {
      if (!opened) opened = open_nvml(ordinal);
    } catch (const Error& error) {
      logger().info("a throttled or shared GPU will go unnoticed: {}", error.what());
      opened = [] { return CardState{}; };
    }
    return opened();
  };
}

MonitoredDevice::MonitoredDevice(Device& device, Probe probe)
    : device_(&device), probe_(std::move(probe)) {}

Reply MonitoredDevice::measure(const Request& request) {
  Reply reply = device_->measure(request);
  if (Clock::now() >= next_probe_) {
    state_ = probe_();
    next_probe_ = Clock::now() + kProbeInterval;
  }
  if ((state_.clock_reasons & kSlowdowns) != 0) reply.warnings.emplace_back("throttled");
  if (state_.processes > 1) reply.warnings.emplace_back("shared");
  return reply;
}

}  // namespace tilewright::tuner
