#pragma once

#include <cuda.h>

#include <cstddef>
#include <string_view>

#include "core/gpu.h"

namespace tilewright::cuda {

// cuda.h renames some of these to versioned symbols, for the members and their callers alike.
#define TILEWRIGHT_DRIVER_FUNCTIONS(X)           \
  X(cuInit)                                      \
  X(cuDriverGetVersion)                          \
  X(cuGetErrorString)                            \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetCount)                            \
  X(cuDeviceGetName)                             \
  X(cuDeviceGetAttribute)                        \
  X(cuDeviceTotalMem)                            \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuDevicePrimaryCtxRelease)                   \
  X(cuCtxGetCurrent)                             \
  X(cuCtxGetDevice)                              \
  X(cuCtxPushCurrent)                            \
  X(cuCtxPopCurrent)                             \
  X(cuThreadExchangeStreamCaptureMode)           \
  X(cuPointerGetAttributes)                      \
  X(cuLibraryLoadData)                           \
  X(cuLibraryUnload)                             \
  X(cuLibraryGetKernel)                          \
  X(cuKernelGetFunction)                         \
  X(cuKernelSetAttribute)                        \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters)                \
  X(cuLaunchKernelEx)                            \
  X(cuTensorMapEncodeTiled)

// The driver's entry points. Nothing links libcuda, so every program starts without a GPU.
struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declared name
#define TILEWRIGHT_DECLARE(function) decltype(&::function) function;
  TILEWRIGHT_DRIVER_FUNCTIONS(TILEWRIGHT_DECLARE)
#undef TILEWRIGHT_DECLARE
};

// Loads and initialises the driver on first use. Throws ErrorKind::unavailable without one.
const Driver& driver();

void* driver_symbol(const char* name);

template <class Function>
Function* driver_function(const char* name) {
  return reinterpret_cast<Function*>(driver_symbol(name));
}

// A function that few programs call, and so is bound where it is first called.
#define TILEWRIGHT_QUOTE(name) #name
#define TILEWRIGHT_DRIVER(function)                                                            \
  [] {                                                                                         \
    static auto* const bound =                                                                 \
        ::tilewright::cuda::driver_function<decltype(::function)>(TILEWRIGHT_QUOTE(function)); \
    return bound;                                                                              \
  }()

// Throws ErrorKind::unavailable if the driver is too old for that CUDA, given as in 13000.
void require_driver_for(int cuda_version, std::string_view whose);

// As in 12080. It does not initialise the driver, after which a forked child could not use CUDA.
int driver_version();

// Throws unless `result` is success; `doing` reads like "loading a kernel".
void check(CUresult result, std::string_view doing);

// 0 where there is no driver.
int device_count();

// These create no context.
CUdevice device_at(int ordinal);
Gpu describe_device(int ordinal);
std::size_t device_memory_bytes(int ordinal);

}  // namespace tilewright::cuda
