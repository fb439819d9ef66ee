#include "worker/gpu.h"

#include <sys/utsname.h>

#include <limits>
#include <string>

#include "core/error.h"
#include "cuda/driver.h"
#include "cuda/partition.h"

namespace tilewright::worker {
namespace {

using cuda::check;

std::int64_t free_at_release = 0;

class Event {
 public:
  explicit Event(CUstream stream) {
    check(TILEWRIGHT_DRIVER(cuEventCreate)(&event_, CU_EVENT_DEFAULT), "timing");
    check(TILEWRIGHT_DRIVER(cuEventRecord)(event_, stream), "timing");
  }
  Event(Event&&) = delete;
  ~Event() { TILEWRIGHT_DRIVER(cuEventDestroy)(event_); }

  [[nodiscard]] double ms_since(const Event& earlier) const {
    float elapsed = 0;
    check(TILEWRIGHT_DRIVER(cuEventSynchronize)(event_), "timing");
    // CUDA 12.8's header names a second version, which older drivers lack.
    check(cuda::driver_function<decltype(cuEventElapsedTime)>("cuEventElapsedTime")(
              &elapsed, earlier.event_, event_),
          "timing");
    return elapsed;
  }

 private:
  CUevent event_ = nullptr;
};

}  // namespace

torch::Device use_gpu(int ordinal) {
  const torch::Device device{ordinal};
  cuda::require_driver_for(torch::cuda_abi().runtime_version, "PyTorch");
  CUcontext context = nullptr;
  check(cuda::driver().cuDevicePrimaryCtxRetain(&context, cuda::device_at(ordinal)),
        "opening the GPU");
  check(TILEWRIGHT_DRIVER(cuCtxSetCurrent)(context), "opening the GPU");
  CUstream partitioned = cuda::partition_stream(ordinal);
  new StreamScope(partitioned != nullptr ? partitioned : new_stream(), device);  // for good
  return device;
}

CUstream new_stream() {
  CUstream stream = nullptr;
  check(TILEWRIGHT_DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING), "making a stream");
  return stream;
}

StreamScope::StreamScope(CUstream stream, torch::Device device) {
  torch::check(torch::cuda_abi().aoti_torch_create_cuda_stream_guard(stream, device.index, &guard_),
               "a stream");
}

StreamScope::~StreamScope() { torch::cuda_abi().aoti_torch_delete_cuda_stream_guard(guard_); }

CUstream current_stream(torch::Device device) {
  void* stream = nullptr;
  if (device.is_cuda()) {
    torch::check(torch::cuda_abi().aoti_torch_get_current_cuda_stream(device.index, &stream),
                 "a stream");
  }
  return static_cast<CUstream>(stream);
}

void synchronize(torch::Device device) {
  if (!device.is_cuda()) return;
  check(TILEWRIGHT_DRIVER(cuStreamSynchronize)(current_stream(device)), "running kernels");
}

bool is_usable(torch::Device device) {
  try {
    synchronize(device);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Environment torch_environment() {
  const int major = torch::cuda_abi().runtime_version / 1000;
  const int minor = torch::cuda_abi().runtime_version % 1000 / 10;
  utsname system{};
  uname(&system);
  return {.toolchain = {},
          .torch = fmt::format("{}+cu{}{}", torch::abi().version, major, minor),
          .cuda = fmt::format("{}.{}", major, minor),
          .platform = fmt::format("{}-{}-{}", system.sysname, system.release, system.machine)};
}

std::int64_t l2_bytes(torch::Device device) {
  if (!device.is_cuda()) return 0;
  int bytes = 0;
  check(cuda::driver().cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
                                            cuda::device_at(device.index)),
        "reading the L2's size");
  return bytes;
}

std::int64_t free_bytes(torch::Device device) {
  if (!device.is_cuda()) return std::numeric_limits<std::int64_t>::max();
  std::size_t unused = 0;
  std::size_t total = 0;
  check(TILEWRIGHT_DRIVER(cuMemGetInfo)(&unused, &total), "reading the free memory");
  return static_cast<std::int64_t>(unused);
}

void release_memory(torch::Device device) {
  if (!device.is_cuda()) return;
  // The stable ABI cannot empty PyTorch's cache, but an allocation that cannot fit does.
  try {
    const auto too_many = static_cast<std::int64_t>(2 * cuda::device_memory_bytes(device.index));
    torch::empty({too_many}, {torch::Type::uint8, device});
  } catch (const torch::Failure&) {
    free_at_release = free_bytes(device);
  }
}

std::int64_t peak_bytes(torch::Device device) {
  return device.is_cuda() ? std::max<std::int64_t>(free_at_release - free_bytes(device), 0) : 0;
}

Graph::Graph(torch::Device device, const std::function<void()>& work)
    : stream_(current_stream(device)) {
  CUgraph captured = nullptr;
  try {
    // Relaxed, since PyTorch's allocator may ask the driver for memory.
    check(TILEWRIGHT_DRIVER(cuStreamBeginCapture)(stream_, CU_STREAM_CAPTURE_MODE_RELAXED),
          "starting");
    work();
    check(TILEWRIGHT_DRIVER(cuStreamEndCapture)(stream_, &captured), "ending");
    check(TILEWRIGHT_DRIVER(cuGraphInstantiateWithFlags)(&graph_, captured, 0), "instantiating");
  } catch (const std::exception& error) {
    throw CaptureFailed(std::string("capturing a CUDA graph failed: ") + error.what());
  }
  TILEWRIGHT_DRIVER(cuGraphDestroy)(captured);
}

Graph::~Graph() { TILEWRIGHT_DRIVER(cuGraphExecDestroy)(graph_); }

void Graph::replay() const {
  check(TILEWRIGHT_DRIVER(cuGraphLaunch)(graph_, stream_), "replaying a graph");
}

double Graph::time(int replays) const {
  replay();
  const Event begin(stream_);
  for (int i = 0; i < replays; ++i) replay();
  return Event(stream_).ms_since(begin) / replays;
}

}  // namespace tilewright::worker
