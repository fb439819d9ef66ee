// NVML for the fake driver. FAKE_NVML_CARD is the number of processes on the card. If
// FAKE_NVML_SLICE is set, the device is a MIG slice with that many of them.

#include <cstdlib>
#include <string>
#include <string_view>

namespace {

constexpr int kNotFound = 6;
constexpr int kInsufficientSize = 7;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVML's names
// A device's handle is the text of its number of processes.
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* /*address*/, char** device) {
  *device = std::getenv("FAKE_NVML_CARD");
  return *device == nullptr ? kNotFound : 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, char** device) {
  if (std::string_view(uuid) != "MIG-00112233-4455-6677-8899-aabbccddeeff") return kNotFound;
  *device = std::getenv("FAKE_NVML_SLICE");
  return *device == nullptr ? kNotFound : 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(char* /*device*/, unsigned long long* reasons) {
  *reasons = 0;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(const char* device, unsigned* count,
                                            void* /*details*/) {
  *count = std::stoi(device);
  return *count == 0 ? 0 : kInsufficientSize;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
