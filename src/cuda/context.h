#pragma once

#include <cuda.h>

#include <optional>

namespace tilewright::cuda {

// A device's primary context, which the CUDA runtime and PyTorch use too.
class PrimaryContext {
 public:
  explicit PrimaryContext(int ordinal);
  PrimaryContext(PrimaryContext&&) = delete;
  ~PrimaryContext();

  [[nodiscard]] CUcontext handle() const { return context_; }
  [[nodiscard]] CUdevice device() const { return device_; }

 private:
  CUdevice device_;
  CUcontext context_ = nullptr;
};

// Keeps the thread's current context if that is on the same device: it may be a green context,
// whose partition and stream order a launch must not leave. Otherwise makes this one current for a
// while.
class ContextScope {
 public:
  explicit ContextScope(const PrimaryContext& context);
  ContextScope(ContextScope&&) = delete;
  ~ContextScope();

 private:
  bool has_pushed_ = false;
};

// Lets this thread load kernels without spoiling a graph capture that is under way.
class RelaxedCaptureScope {
 public:
  RelaxedCaptureScope();
  RelaxedCaptureScope(RelaxedCaptureScope&&) = delete;
  ~RelaxedCaptureScope();

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Empty for memory that the driver does not know. Managed and pinned memory, which every device
// can reach, count as lying on `asking_device`.
std::optional<int> device_of_pointer(const void* pointer, int asking_device);

}  // namespace tilewright::cuda
