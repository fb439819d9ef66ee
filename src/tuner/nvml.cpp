#include "tuner/nvml.h"

#include <string>

#include "core/error.h"
#include "core/log.h"
#include "cuda/driver.h"
#include "cuda/library.h"

namespace tilewright::tuner {
namespace {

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

// What NVML calls the device, if it is a MIG slice: "MIG-" and its UUID.
std::string slice_name(int ordinal) {
  // Only this version gives a slice's UUID. The first gives its card's.
  CUuuid uuid{};
  cuda::check(TILEWRIGHT_DRIVER(cuDeviceGetUuid_v2)(&uuid, cuda::device_at(ordinal)),
              "reading the GPU's UUID");
  std::string name = "MIG";
  for (int i = 0; const unsigned char byte : uuid.bytes) {
    const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    name += fmt::format("{}{:02x}", starts_group ? "-" : "", byte);
    ++i;
  }
  return name;
}

// PyTorch's wheels bring no nvml.h, so the calls are declared here. Each returns 0 on success.
Probe open_nvml(int ordinal) {
  const cuda::Library nvml("libnvidia-ml.so.1", "cannot load NVML");
  int (*initialise)() = nullptr;
  int (*find_by_address)(const char* pci_address, void** device) = nullptr;
  int (*find_by_uuid)(const char* uuid, void** device) = nullptr;
  int (*clock_reasons)(void* device, unsigned long long* reasons) = nullptr;
  int (*processes)(void* device, unsigned* count, void* details) = nullptr;
  nvml.bind(initialise, "nvmlInit_v2");
  nvml.bind(find_by_address, "nvmlDeviceGetHandleByPciBusId_v2");
  nvml.bind(find_by_uuid, "nvmlDeviceGetHandleByUUID");
  nvml.bind(clock_reasons, "nvmlDeviceGetCurrentClocksThrottleReasons");
  nvml.bind(processes, "nvmlDeviceGetComputeRunningProcesses_v3");

  void* card = nullptr;
  if (initialise() != 0 || find_by_address(pci_address(ordinal).c_str(), &card) != 0) {
    throw Error(ErrorKind::unavailable, "NVML does not know device {}", ordinal);
  }
  // Slices share the card's clocks, but another slice's processes take nothing from ours.
  void* slice = nullptr;
  if (find_by_uuid(slice_name(ordinal).c_str(), &slice) != 0) slice = card;
  return [=] {
    CardState state;
    if (clock_reasons(card, &state.clock_reasons) != 0) state.clock_reasons = 0;
    // Given no room for their details, it fails and leaves their number.
    processes(slice, &state.processes, nullptr);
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

}  // namespace tilewright::tuner
