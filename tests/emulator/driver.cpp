// A CUDA driver whose modules are PTX and whose one card is the host's processor, so that a machine
// without a GPU tests the kernels' logic. It says nothing of speed, of ptxas or of memory ordering.
//
// TILEWRIGHT_EMULATE names the card's architecture, such as 89.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>

#include "emulator/machine.h"

namespace {

namespace emulator = tilewright::emulator;

// Few, so that small problems take several rounds and are cut.
constexpr int kSmCount = 4;
constexpr std::align_val_t kAlignment{256};

using Module = std::map<std::string, emulator::Kernel>;

std::string last_fault;

int architecture() { return std::stoi(std::getenv("TILEWRIGHT_EMULATE")); }

template <class Result, class Value>
CUresult answer(Result* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

template <class Work>
CUresult attempt(Work work) {
  try {
    work();
    return CUDA_SUCCESS;
  } catch (const std::exception& fault) {
    last_fault = fault.what();
    return CUDA_ERROR_LAUNCH_FAILED;
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return answer(text, last_fault.c_str()); }
CUresult cuDeviceGetCount(int* count) { return answer(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, ordinal); }
CUresult cuDeviceGetName(char* name, int room, CUdevice) {
  std::snprintf(name, room, "Emulated sm_%d", architecture());
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  const std::map<CUdevice_attribute, int> attributes{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture() / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture() % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, kSmCount},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
       1024 * (architecture() == 90   ? 227
               : architecture() == 80 ? 163
                                      : 99)}};
  return attempt([&] { *value = attributes.at(which); });
}

CUresult cuLibraryLoadData(CUlibrary* handle, const void* ptx, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  return attempt([&] {
    auto module = std::make_unique<Module>();
    for (auto& [name, function] : emulator::parse_ptx(static_cast<const char*>(ptx))) {
      module->try_emplace(name, std::move(function));
    }
    *handle = reinterpret_cast<CUlibrary>(module.release());
  });
}
CUresult cuLibraryUnload(CUlibrary module) {
  delete reinterpret_cast<Module*>(module);
  return CUDA_SUCCESS;
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary module, const char* name) {
  return attempt(
      [&] { *kernel = reinterpret_cast<CUkernel>(&reinterpret_cast<Module*>(module)->at(name)); });
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return answer(function, reinterpret_cast<CUfunction>(kernel));
}
CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice) {
  return CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice* device) { return answer(device, 0); }
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return answer(blocks, 1);
}
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig*) {
  return answer(clusters, kSmCount / 2);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void**) {
  emulator::Launch launch{.blocks = static_cast<int>(config->gridDimX),
                          .threads = static_cast<int>(config->blockDimX),
                          .cluster = 1,
                          .dynamic_shared_bytes = config->sharedMemBytes,
                          .parameters = parameters[0]};
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) continue;
    launch.cluster = static_cast<int>(attribute.value.clusterDim.x);
  }
  return attempt([&] {
    if (launch.blocks == 0) throw emulator::Fault("an empty grid");
    reinterpret_cast<const emulator::Kernel*>(function)->run(launch);
  });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* data, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  static_assert(sizeof(emulator::TensorMap) <= sizeof(*map));
  return attempt([&] {
    if (type != CU_TENSOR_MAP_DATA_TYPE_UINT16 || rank != 4 || box[0] != 64 ||
        swizzle != CU_TENSOR_MAP_SWIZZLE_128B) {
      throw emulator::Fault("this kind of tensor map is not emulated");
    }
    for (int axis = 0; axis < 4; ++axis) {
      if (sizes[axis] == 0 || box[axis] > 256) throw emulator::Fault("an illegal tensor map");
    }
    new (map) emulator::TensorMap{static_cast<const char*>(data),
                                  {sizes[0], sizes[1], sizes[2], sizes[3]},
                                  {2, strides[0], strides[1], strides[2]},
                                  {box[0], box[1], box[2], box[3]}};
  });
}

// Work is done as it is queued, so streams mean nothing.
CUresult cuStreamCreate(CUstream* stream, unsigned) { return answer(stream, nullptr); }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuMemAllocAsync(CUdeviceptr* memory, size_t bytes, CUstream) {
  return answer(memory, reinterpret_cast<CUdeviceptr>(operator new(bytes, kAlignment)));
}
CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream) {
  operator delete(reinterpret_cast<void*>(memory), kAlignment);
  return CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
  return attempt([&] { std::memset(reinterpret_cast<void*>(to), value, bytes); });
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return attempt([&] { std::memcpy(reinterpret_cast<void*>(to), from, bytes); });
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return attempt([&] { std::memcpy(to, reinterpret_cast<const void*>(from), bytes); });
}

// The rest must exist to be bound. A version of 0 also keeps LibTorch from taking this for a GPU.
CUresult cuDriverGetVersion(int* version) { return answer(version, 0); }
#define UNSUPPORTED(function, ...) \
  CUresult function(__VA_ARGS__) { return CUDA_ERROR_NOT_SUPPORTED; }
UNSUPPORTED(cuDeviceTotalMem, size_t*, CUdevice)
UNSUPPORTED(cuDevicePrimaryCtxRetain, CUcontext*, CUdevice)
UNSUPPORTED(cuDevicePrimaryCtxRelease, CUdevice)
UNSUPPORTED(cuCtxGetCurrent, CUcontext*)
UNSUPPORTED(cuCtxPushCurrent, CUcontext)
UNSUPPORTED(cuCtxPopCurrent, CUcontext*)
UNSUPPORTED(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode*)
UNSUPPORTED(cuPointerGetAttributes, unsigned, CUpointer_attribute*, void**, CUdeviceptr)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
