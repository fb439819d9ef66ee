#include "cuda/context.h"

#include <array>

#include "cuda/driver.h"

namespace tilewright::cuda {

PrimaryContext::PrimaryContext(int ordinal) : device_(device_at(ordinal)) {
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "opening the GPU");
}

PrimaryContext::~PrimaryContext() { driver().cuDevicePrimaryCtxRelease(device_); }

ContextScope::ContextScope(const PrimaryContext& context) {
  const Driver& api = driver();
  CUcontext current = nullptr;
  if (api.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == context.handle()) return;
  CUdevice device = 0;
  if (api.cuCtxGetDevice(&device) == CUDA_SUCCESS && device == context.device()) return;
  check(api.cuCtxPushCurrent(context.handle()), "switching to the GPU");
  has_pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (has_pushed_) driver().cuCtxPopCurrent(&popped);
}

RelaxedCaptureScope::RelaxedCaptureScope() {
  check(driver().cuThreadExchangeStreamCaptureMode(&mode_), "preparing to load a kernel");
}

RelaxedCaptureScope::~RelaxedCaptureScope() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

std::optional<int> device_of_pointer(const void* pointer, int asking_device) {
  unsigned memory_type = 0;
  unsigned is_managed = 0;
  int ordinal = 0;
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 3> answers{&memory_type, &is_managed, &ordinal};
  check(driver().cuPointerGetAttributes(asked.size(), asked.data(), answers.data(),
                                        reinterpret_cast<CUdeviceptr>(pointer)),
        "looking up a pointer");
  if (memory_type == 0) return std::nullopt;
  return memory_type == CU_MEMORYTYPE_HOST || is_managed != 0 ? asking_device : ordinal;
}

}  // namespace tilewright::cuda
