#include "fake_driver.h"

#include <cuda.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace {

struct Card {
  const char* name;
  int major, minor, sm_count, shared_bytes;
};
constexpr std::array<Card, 3> kCards{{{"Test Hopper SXM", 9, 0, 132, 227 * 1024},
                                      {"Test Ada", 8, 9, 58, 99 * 1024},
                                      {"Test Turing", 7, 5, 40, 64 * 1024}}};
// A context is the address of one of these: each card's primary one, then each card's green one.
struct Context {
  int device;
  bool is_green;
};
constexpr std::array<Context, 6> kContexts{
    {{0, false}, {1, false}, {2, false}, {0, true}, {1, true}, {2, true}}};
constexpr int kAddressBits = 44;
constexpr int kBuffers = 32;
constexpr std::uintptr_t kBufferBytes = (std::uintptr_t{1} << kAddressBits) / kBuffers;

thread_local std::array<const Context*, 8> contexts{};
thread_local std::size_t depth = 0;
thread_local fake_driver::Launch launched;
thread_local bool is_spoilt = false;  // the check that is under way
thread_local void (*runner)(const fake_driver::Launch&, void**) = nullptr;

// A library is the device that it was loaded on, whose cubin no other can run.
using Function = std::pair<int, std::string>;  // its device and its name
template <class Handle>
const Function& function_of(Handle handle) {
  return *reinterpret_cast<Function*>(handle);
}

// Which of kCards each ordinal is, a digit each: "0,0,1".
std::string_view installed_cards() {
  const char* const chosen = std::getenv("FAKE_DRIVER_CARDS");
  return chosen == nullptr ? "0,1" : chosen;
}
int card_count() { return static_cast<int>(installed_cards().size() + 1) / 2; }

CUcontext handle_of(const Context* context) {
  return reinterpret_cast<CUcontext>(const_cast<Context*>(context));
}

CUstream stream_of_checks() {
  static char stream = 0;
  return reinterpret_cast<CUstream>(&stream);
}

CUresult require_context() {
  return contexts[depth] != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult require_current(int device) {
  return device == fake_driver::current_device() ? require_context() : CUDA_ERROR_INVALID_CONTEXT;
}

template <class Result, class Value>
CUresult give(Result* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

}  // namespace

namespace fake_driver {

Launch last_launch() { return launched; }

int current_device() { return contexts[depth] == nullptr ? kNoDevice : contexts[depth]->device; }

void make_current(int device, bool is_green) {
  contexts[depth] =
      device == kNoDevice ? nullptr : &kContexts.at(device + (is_green ? kCards.size() : 0));
}

void run_launches_with(void (*run)(const Launch&, void**)) { runner = run; }

Totals& totals() {
  static Totals instance;
  return instance;
}

void* memory_on(int device, int buffer) {
  return reinterpret_cast<void*>((static_cast<std::uintptr_t>(device + 1) << kAddressBits) +
                                 buffer * kBufferBytes);
}

}  // namespace fake_driver

using fake_driver::totals;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style
CUresult cuInit(unsigned) {
  ++totals().initialisations;
  return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) {
  const char* const chosen = std::getenv("FAKE_DRIVER_VERSION");
  return give(version, chosen == nullptr ? 13010 : std::atoi(chosen));
}
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "refused"); }

CUresult cuDeviceGetCount(int* count) { return give(count, card_count()); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  if (ordinal < 0 || ordinal >= card_count()) return CUDA_ERROR_INVALID_DEVICE;
  return give(device, installed_cards()[2 * ordinal] - '0');
}
CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  std::snprintf(name, room, "%s", kCards.at(device).name);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  const Card& card = kCards.at(device);
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, card.major);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, card.minor);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, card.sm_count);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, card.shared_bytes);
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
      return give(value, 0);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice) {
  for (int i = 0; i < 16; ++i) uuid->bytes[i] = static_cast<char>(0x11 * i);
  return CUDA_SUCCESS;
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, size_t{1} << 34); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ++totals().retained_contexts;
  return give(context, handle_of(&kContexts.at(device)));
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  --totals().retained_contexts;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned*, int* is_active) {
  return give(is_active, totals().retained_contexts > 0 ? 1 : 0);
}
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, handle_of(contexts[depth])); }
CUresult cuCtxGetDevice(CUdevice* device) {
  *device = fake_driver::current_device();
  return require_context();
}
CUresult cuCtxSetCurrent(CUcontext context) {
  return give(&contexts[depth], reinterpret_cast<const Context*>(context));
}
CUresult cuCtxPushCurrent(CUcontext context) {
  return give(&contexts.at(++depth), reinterpret_cast<const Context*>(context));
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  return give(context, handle_of(contexts.at(depth--)));
}
CUresult cuCtxSynchronize() { return require_context(); }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }

// Only a first-use check makes a stream.
CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ++totals().checks;
  is_spoilt = totals().checks_to_fail > 0 && totals().checks_to_fail-- > 0;
  return give(stream, stream_of_checks());
}
CUresult cuStreamSynchronize(CUstream) { return require_context(); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* memory, size_t) {
  thread_local int allocations = 0;
  void* const buffer =
      fake_driver::memory_on(fake_driver::current_device(), allocations++ % kBuffers);
  return give(memory, reinterpret_cast<CUdeviceptr>(buffer));
}
CUresult cuMemAllocAsync(CUdeviceptr* memory, size_t bytes, CUstream) {
  return cuMemAlloc(memory, bytes);
}
CUresult cuMemFreeAsync(CUdeviceptr, CUstream) { return CUDA_SUCCESS; }
CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream) { return CUDA_SUCCESS; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t, CUstream) { return CUDA_SUCCESS; }
// All that is ever read back is whether a first-use check has found a miss.
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr, size_t bytes, CUstream) {
  std::memset(to, is_spoilt ? 1 : 0, bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemsetD16(CUdeviceptr, unsigned short, size_t) { return CUDA_SUCCESS; }
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* asked, void** answers,
                                CUdeviceptr pointer) {
  const int device = static_cast<int>(pointer >> kAddressBits) - 1;
  const bool is_known = pointer % kBufferBytes == 0;
  for (unsigned i = 0; i < count; ++i) {
    int& answer = *static_cast<int*>(answers[i]) = 0;
    if (is_known && asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) answer = CU_MEMORYTYPE_DEVICE;
    if (is_known && asked[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) answer = device;
  }
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  if (std::memcmp(image, "\177ELF", 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
  ++totals().modules;
  return give(library, reinterpret_cast<CUlibrary>(new int(fake_driver::current_device())));
}
CUresult cuLibraryUnload(CUlibrary library) {
  --totals().modules;
  delete reinterpret_cast<int*>(library);
  return CUDA_SUCCESS;
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  static std::mutex mutex;
  static std::set<Function> functions;
  const std::scoped_lock lock(mutex);
  const Function& found = *functions.emplace(*reinterpret_cast<int*>(library), name).first;
  return give(kernel, reinterpret_cast<CUkernel>(const_cast<Function*>(&found)));
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  *function = reinterpret_cast<CUfunction>(kernel);
  return require_current(function_of(kernel).first);
}
CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel kernel, CUdevice device) {
  return device == function_of(kernel).first ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  return give(blocks, 1);
}
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig*) {
  return give(clusters, kCards.at(contexts[depth]->device).sm_count / 2);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void**) {
  if (config->hStream == stream_of_checks()) return require_current(function_of(function).first);
  ++totals().launches;
  launched = {fake_driver::current_device(),
              config->hStream,
              function_of(function).second.c_str(),
              {config->gridDimX, config->gridDimY, config->gridDimZ},
              {config->blockDimX, config->blockDimY, config->blockDimZ},
              config->sharedMemBytes,
              config->numAttrs,
              contexts[depth] != nullptr && contexts[depth]->is_green};
  if (runner != nullptr) runner(launched, parameters);
  return require_current(function_of(function).first);
}
CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void**, void**) {
  CUlaunchConfig config{};
  config.hStream = stream;
  return cuLaunchKernelEx(&config, function, nullptr, nullptr);
}
CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return require_context();
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
