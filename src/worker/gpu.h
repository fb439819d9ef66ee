#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>

#include "core/record.h"
#include "libtorch/tensor.h"

// All that the worker asks of CUDA. The functions that take a device also accept the CPU, so that
// the rest of the worker runs there too.
namespace tilewright::worker {

// Makes the GPU current on this thread, with a stream that can be captured. Under
// TILEWRIGHT_PARTITION, that stream runs on the partition's SMs alone.
torch::Device use_gpu(int ordinal);

// On the GPU that is current. It lasts as long as the process.
CUstream new_stream();

// Makes a stream, and its GPU, PyTorch's current ones for a while.
class StreamScope {
 public:
  StreamScope(CUstream stream, torch::Device device);
  StreamScope(StreamScope&&) = delete;
  ~StreamScope();

 private:
  torch::Handle guard_ = nullptr;
};

CUstream current_stream(torch::Device device);
void synchronize(torch::Device device);

// False once a fault has poisoned the context.
bool is_usable(torch::Device device);

// PyTorch's versions and the platform, without the toolchain.
Environment torch_environment();

std::int64_t l2_bytes(torch::Device device);
std::int64_t free_bytes(torch::Device device);

// Returns unused memory to the driver, and starts `peak_bytes` anew.
void release_memory(torch::Device device);
// How far the card's use has grown since. PyTorch keeps what it frees, so that is its peak.
std::int64_t peak_bytes(torch::Device device);

// It may leave the stream unusable.
struct CaptureFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Work captured through the driver. PyTorch does not know of it, so a replay still writes the
// temporaries that the work has freed: a tensor that is made after the capture may be overwritten.
class Graph {
 public:
  // Captures what `work` queues on the current stream. Throws CaptureFailed.
  Graph(torch::Device device, const std::function<void()>& work);
  Graph(Graph&&) = delete;
  ~Graph();

  void replay() const;

  // Device milliseconds a replay. An untimed replay goes first, to hide the host's launch time.
  [[nodiscard]] double time(int replays) const;

 private:
  CUstream stream_;
  CUgraphExec graph_ = nullptr;
};

}  // namespace tilewright::worker
