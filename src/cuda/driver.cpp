#include "cuda/driver.h"

#include <array>

#include "core/error.h"
#include "cuda/library.h"

namespace tilewright::cuda {
namespace {

const char* describe(const Driver& api, CUresult result) {
  const char* text = nullptr;
  return api.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

Driver load_driver() {
  const Library library("libcuda.so.1", "no GPU: the NVIDIA driver cannot be used");
  Driver api{};
#define TILEWRIGHT_QUOTE(name) #name
#define TILEWRIGHT_BIND(function) library.bind(api.function, TILEWRIGHT_QUOTE(function));
  TILEWRIGHT_DRIVER_FUNCTIONS(TILEWRIGHT_BIND)
  return api;
}

const Driver& uninitialised_driver() {
  static const Driver api = load_driver();
  return api;
}

const Driver& initialise(const Driver& api) {
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    throw Error(ErrorKind::unavailable, "no GPU: {}", describe(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver& api = initialise(uninitialised_driver());
  return api;
}

int driver_version() {
  int version = 0;
  check(uninitialised_driver().cuDriverGetVersion(&version), "reading the driver's version");
  return version;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::out_of_memory : ErrorKind::device,
              "CUDA failed while {}: {}", doing, describe(driver(), result));
}

int device_count() {
  try {
    int count = 0;
    check(driver().cuDeviceGetCount(&count), "counting GPUs");
    return count;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    return 0;
  }
}

CUdevice device_at(int ordinal) {
  CUdevice device = 0;
  if (driver().cuDeviceGet(&device, ordinal) != CUDA_SUCCESS) {
    throw Error(ErrorKind::usage, "there is no GPU {}; this machine has {}", ordinal,
                device_count());
  }
  return device;
}

Gpu describe_device(int ordinal) {
  const CUdevice device = device_at(ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "describing the GPU");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size(), device), "naming the GPU");
  return {.name = name.data(),
          .arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                  attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
}

std::size_t device_memory_bytes(int ordinal) {
  std::size_t bytes = 0;
  check(driver().cuDeviceTotalMem(&bytes, device_at(ordinal)), "sizing the GPU's memory");
  return bytes;
}

}  // namespace tilewright::cuda
