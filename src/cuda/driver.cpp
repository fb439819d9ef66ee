#include "cuda/driver.h"

#include <array>

#include "core/error.h"
#include "cuda/library.h"

namespace tilewright::cuda {
namespace {

constexpr int kOldestCuda = 12000;

const char* describe(const Driver& api, CUresult result) {
  const char* text = nullptr;
  return api.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

const Library& library() {
  static const Library loaded("libcuda.so.1", "no GPU: the NVIDIA driver cannot be used");
  return loaded;
}

// An old driver lacks some of the functions, so its version is read before they are bound.
Driver load_driver() {
  Driver api{};
  library().bind(api.cuDriverGetVersion, "cuDriverGetVersion");
  if (int version = 0;
      api.cuDriverGetVersion(&version) == CUDA_SUCCESS && version > 0 && version < kOldestCuda) {
    throw Error(ErrorKind::unavailable,
                "the NVIDIA driver runs CUDA {}.{}, and 12.0 is needed: install release 525 or "
                "later; `nvidia-smi` shows yours",
                version / 1000, version % 1000 / 10);
  }
#define TILEWRIGHT_BIND(function) library().bind(api.function, TILEWRIGHT_QUOTE(function));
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

void* driver_symbol(const char* name) {
  void* symbol = nullptr;
  library().bind(symbol, name);
  return symbol;
}

// Within a major version, a driver runs what any minor one compiles.
void require_driver_for(int cuda_version, std::string_view whose) {
  const int ours = driver_version();
  if (ours == 0 || ours / 1000 >= cuda_version / 1000) return;
  throw Error(
      ErrorKind::unavailable,
      "{} is of CUDA {}, and the NVIDIA driver runs only {}.{}: upgrade the driver (CUDA 13 "
      "needs release 580), or run `pip install torch==2.10.0`, which is of CUDA 12",
      whose, cuda_version / 1000, ours / 1000, ours % 1000 / 10);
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
