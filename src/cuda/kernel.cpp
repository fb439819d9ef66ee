#include "cuda/kernel.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "cuda/compiler.h"
#include "cuda/driver.h"

namespace tilewright::cuda {
namespace {

class LaunchConfig {
 public:
  LaunchConfig(int blocks, BlockShape shape, bool starts_early, CUstream stream) {
    config_.gridDimX = blocks;
    config_.blockDimX = shape.threads;
    config_.gridDimY = config_.gridDimZ = config_.blockDimY = config_.blockDimZ = 1;
    config_.sharedMemBytes = shape.shared_bytes;
    config_.hStream = stream;
    config_.attrs = attributes_.data();
    if (shape.cluster > 1) {
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(shape.cluster),
                                                               1, 1};
    }
    if (starts_early) {
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
          .programmaticStreamSerializationAllowed = 1;
    }
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  [[nodiscard]] const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_.at(config_.numAttrs++);
    attribute.id = id;
    return attribute.value;
  }

  CUlaunchConfig config_{};
  std::array<CUlaunchAttribute, 2> attributes_{};
};

// A launch takes the context-free handle in a function's place, and uses its stream's context.
CUfunction function_of(const Module& module, const char* name, int shared_bytes) {
  const Driver& api = driver();
  CUkernel kernel = nullptr;
  check(api.cuLibraryGetKernel(&kernel, module.handle(), name), "finding a kernel");
  // The driver would otherwise load it at its first launch, which may be in a graph's capture.
  CUfunction loaded = nullptr;
  check(api.cuKernelGetFunction(&loaded, kernel), "loading a kernel");
  CUdevice device = 0;
  check(api.cuCtxGetDevice(&device), "loading a kernel");
  check(api.cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes,
                                 kernel, device),
        "reserving shared memory");
  return reinterpret_cast<CUfunction>(kernel);
}

}  // namespace

Module::Module(const std::string& cubin) {
  if (const std::string& nvrtc = installed_nvrtc_version(); !nvrtc.empty()) {
    require_driver_for(1000 * std::stoi(nvrtc), "NVRTC");
  }
  CUlibrary module = nullptr;
  check(driver().cuLibraryLoadData(&module, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "loading a kernel");
  module_.reset(module);
}

void Module::Unload::operator()(CUlibrary module) const { driver().cuLibraryUnload(module); }

Kernel::Kernel(const Module& module, const char* name, BlockShape shape, const Gpu& gpu)
    : function_(function_of(module, name, shape.shared_bytes)),
      shape_(shape),
      starts_early_(shape.starts_early && gpu.arch >= 90) {
  const Driver& api = driver();
  int count = 0;
  if (shape.cluster > 1) {
    const LaunchConfig config(shape.cluster, shape, false, nullptr);
    check(api.cuOccupancyMaxActiveClusters(&count, function_, config.get()), "sizing a grid");
    resident_blocks_ = count * shape.cluster;
  } else {
    check(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, function_, shape.threads,
                                                          shape.shared_bytes),
          "sizing a grid");
    resident_blocks_ = count * gpu.sm_count;
  }
  // The driver answers for the whole card, and `gpu` may be a partition of it.
  constexpr int kReservedBytes = 1024;
  const int fitting = (gpu.shared_bytes + kReservedBytes) / (shape.shared_bytes + kReservedBytes);
  resident_blocks_ =
      std::min(resident_blocks_, fitting * gpu.sm_count / shape.cluster * shape.cluster);
  if (resident_blocks_ == 0) {
    throw Error(ErrorKind::device, "no block of the kernel '{}' fits on {}", name, gpu.name);
  }
}

void Kernel::launch(int blocks, void* parameters, CUstream stream) const {
  const LaunchConfig config(blocks, shape_, starts_early_, stream);
  check(driver().cuLaunchKernelEx(config.get(), function_, &parameters, nullptr),
        "launching a kernel");
}

PlainKernel::PlainKernel(const Module& module, const char* name, Dimensions block, int shared_bytes)
    : function_(function_of(module, name, shared_bytes)),
      block_(block),
      shared_bytes_(shared_bytes) {}

void PlainKernel::launch(Dimensions grid, void** parameters, CUstream stream) const {
  const CUlaunchConfig config{grid[0],
                              grid[1],
                              grid[2],
                              block_[0],
                              block_[1],
                              block_[2],
                              static_cast<unsigned>(shared_bytes_),
                              stream,
                              nullptr,
                              0};
  check(driver().cuLaunchKernelEx(&config, function_, parameters, nullptr), "launching a kernel");
}

}  // namespace tilewright::cuda
