#include "worker/gpu.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/zeros.h>
#include <c10/core/Event.h>
#include <sys/utsname.h>
#include <torch/headeronly/version.h>

#include <limits>
#include <string>

#include "cuda/driver.h"

namespace tilewright::worker {

c10::Device use_gpu(int ordinal) {
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(ordinal));
  at::accelerator::setDeviceIndex(device.index());
  // PyTorch creates the context lazily, and plans are loaded through the driver, which needs it.
  at::zeros({1}, at::device(device));
  c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool(false, device.index()));
  synchronize(device);
  return device;
}

CUstream current_stream(c10::Device device) {
  return device.is_cuda() ? c10::cuda::getCurrentCUDAStream(device.index()).stream() : nullptr;
}

void synchronize(c10::Device device) {
  if (device.is_cuda()) at::accelerator::synchronizeDevice(device.index());
}

bool is_usable(c10::Device device) {
  try {
    synchronize(device);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

Environment torch_environment() {
  constexpr int kMajor = CUDA_VERSION / 1000;
  constexpr int kMinor = CUDA_VERSION % 1000 / 10;
  utsname system{};
  uname(&system);
  return {.toolchain = {},
          .torch = fmt::format("{}+cu{}{}", TORCH_VERSION, kMajor, kMinor),
          .cuda = fmt::format("{}.{}", kMajor, kMinor),
          .platform = fmt::format("{}-{}-{}", system.sysname, system.release, system.machine)};
}

std::int64_t l2_bytes(c10::Device device) {
  if (!device.is_cuda()) return 0;
  CUdevice handle = 0;
  int bytes = 0;
  cuda::check(cuda::driver().cuDeviceGet(&handle, device.index()), "opening the GPU");
  cuda::check(
      cuda::driver().cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, handle),
      "reading the L2's size");
  return bytes;
}

std::int64_t free_bytes(c10::Device device) {
  if (!device.is_cuda()) return std::numeric_limits<std::int64_t>::max();
  return static_cast<std::int64_t>(at::accelerator::getMemoryInfo(device.index()).first);
}

void release_memory(c10::Device device) {
  if (!device.is_cuda()) return;
  at::accelerator::emptyCache();
  at::accelerator::resetPeakStats(device.index());
}

std::int64_t peak_bytes(c10::Device device) {
  if (!device.is_cuda()) return 0;
  // The first entry sums the allocator's pools.
  return at::accelerator::getDeviceStats(device.index()).allocated_bytes.front().peak;
}

Graph::Graph(const std::function<void()>& work) : graph_(std::make_unique<at::cuda::CUDAGraph>()) {
  try {
    graph_->capture_begin();
    work();
    graph_->capture_end();
  } catch (const std::exception& error) {
    throw CaptureFailed(std::string("capturing a CUDA graph failed: ") + error.what());
  }
}

Graph::~Graph() = default;

void Graph::replay() const { graph_->replay(); }

double Graph::time(int replays) const {
  const c10::Stream stream = c10::cuda::getCurrentCUDAStream().unwrap();
  // PyTorch's own default makes events that keep no time.
  c10::Event begin(c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT);
  c10::Event end(c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT);
  replay();
  begin.record(stream);
  for (int i = 0; i < replays; ++i) replay();
  end.record(stream);
  end.synchronize();
  return begin.elapsedTime(end) / replays;
}

}  // namespace tilewright::worker
