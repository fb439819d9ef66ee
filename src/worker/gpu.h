#pragma once

#include <c10/core/Device.h>
#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>

#include "core/record.h"

namespace at::cuda {
struct CUDAGraph;
}

// All that the worker asks of CUDA. The functions that take a device also accept the CPU, so that
// the rest of the worker runs there in tests.
namespace tilewright::worker {

// Makes the GPU's primary context current on this thread, with a stream that can be captured.
c10::Device use_gpu(int ordinal);

CUstream current_stream(c10::Device device);
void synchronize(c10::Device device);

// False once a fault has poisoned the context.
bool is_usable(c10::Device device);

// PyTorch's versions and the platform, without the toolchain.
Environment torch_environment();

std::int64_t l2_bytes(c10::Device device);
std::int64_t free_bytes(c10::Device device);

// Returns unused memory to the driver, and starts `peak_bytes` anew.
void release_memory(c10::Device device);
std::int64_t peak_bytes(c10::Device device);

// It leaves PyTorch's allocator and generator unusable.
struct CaptureFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Captured work. What it allocates through PyTorch stays reserved for as long as the graph lives.
class Graph {
 public:
  // Captures what `work` queues on the current stream. Throws CaptureFailed.
  explicit Graph(const std::function<void()>& work);
  ~Graph();

  void replay() const;

  // Device milliseconds a replay. An untimed replay goes first, to hide the host's launch time.
  [[nodiscard]] double time(int replays) const;

 private:
  std::unique_ptr<at::cuda::CUDAGraph> graph_;
};

}  // namespace tilewright::worker
