#include "cuda/partition.h"

#include <sstream>

#include "core/error.h"
#include "core/paths.h"
#include "cuda/driver.h"

namespace tilewright::cuda {
namespace {

constexpr const char* kVariable = "TILEWRIGHT_PARTITION";

}  // namespace

Gpu describe_partition(int ordinal) {
  Gpu gpu = describe_device(ordinal);
  const auto given = environment(kVariable);
  if (!given) return gpu;
  int sms = 0;
  int kib = 0;
  char comma = 0;
  std::istringstream text(*given);
  const bool is_pair = text >> sms >> comma >> kib && comma == ',' && text.eof();
  if (!is_pair || sms < 1 || sms > gpu.sm_count || kib < 1 || kib > gpu.shared_bytes / 1024) {
    throw Error(ErrorKind::usage, "{} takes SMS,KB of at most {},{} on the {}, not '{}'", kVariable,
                gpu.sm_count, gpu.shared_bytes / 1024, gpu.name, *given);
  }
  return {fmt::format("{} partition {}KB", gpu.name, kib), gpu.arch, sms, kib * 1024};
}

CUstream partition_stream(int ordinal) {
  if (!environment(kVariable)) return nullptr;
  constexpr const char* kDoing = "partitioning the GPU";
  const auto sms = static_cast<unsigned>(describe_partition(ordinal).sm_count);
  const CUdevice device = device_at(ordinal);
  CUdevResource whole{};
  CUdevResource part{};
  unsigned parts = 1;
  check(TILEWRIGHT_DRIVER(cuDeviceGetDevResource)(device, &whole, CU_DEV_RESOURCE_TYPE_SM), kDoing);
  check(TILEWRIGHT_DRIVER(cuDevSmResourceSplitByCount)(&part, &parts, &whole, nullptr, 0, sms),
        kDoing);
  if (part.sm.smCount != sms) {
    throw Error(ErrorKind::usage, "{} asks for {} SMs, and the nearest that this card gives is {}",
                kVariable, sms, part.sm.smCount);
  }
  CUdevResourceDesc description = nullptr;
  CUgreenCtx context = nullptr;
  CUstream stream = nullptr;
  check(TILEWRIGHT_DRIVER(cuDevResourceGenerateDesc)(&description, &part, 1), kDoing);
  check(TILEWRIGHT_DRIVER(cuGreenCtxCreate)(&context, description, device,
                                            CU_GREEN_CTX_DEFAULT_STREAM),
        kDoing);
  check(TILEWRIGHT_DRIVER(cuGreenCtxStreamCreate)(&stream, context, CU_STREAM_NON_BLOCKING, 0),
        kDoing);
  return stream;
}

}  // namespace tilewright::cuda
