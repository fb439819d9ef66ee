#include "cuda/workspace.h"

#include "cuda/driver.h"

namespace tilewright::cuda {
namespace {

constexpr const char* kDoing = "checking a kernel";

}  // namespace

Workspace::Workspace() {
  check(TILEWRIGHT_DRIVER(cuStreamCreate)(&stream_, CU_STREAM_NON_BLOCKING), kDoing);
}

// The pool gives its memory back to the driver when the stream is waited for.
Workspace::~Workspace() {
  for (const CUdeviceptr memory : pooled_) TILEWRIGHT_DRIVER(cuMemFreeAsync)(memory, stream_);
  TILEWRIGHT_DRIVER(cuStreamSynchronize)(stream_);
  for (const CUdeviceptr memory : plain_) TILEWRIGHT_DRIVER(cuMemFree)(memory);
  TILEWRIGHT_DRIVER(cuStreamDestroy)(stream_);
}

// Freeing plain memory waits for the whole device, so that is for virtual GPUs, which lack pools.
void* Workspace::poisoned(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  CUdeviceptr memory = 0;
  CUresult result = TILEWRIGHT_DRIVER(cuMemAllocAsync)(&memory, bytes, stream_);
  const bool has_pools = result != CUDA_ERROR_NOT_SUPPORTED;
  if (!has_pools) result = TILEWRIGHT_DRIVER(cuMemAlloc)(&memory, bytes);
  check(result, kDoing);
  (has_pools ? pooled_ : plain_).push_back(memory);
  check(TILEWRIGHT_DRIVER(cuMemsetD8Async)(memory, 0xff, bytes, stream_), kDoing);
  return reinterpret_cast<void*>(memory);
}

void Workspace::upload(void* to, std::span<const std::byte> from) const {
  check(TILEWRIGHT_DRIVER(cuMemcpyHtoDAsync)(reinterpret_cast<CUdeviceptr>(to), from.data(),
                                             from.size(), stream_),
        kDoing);
}

void Workspace::download(std::span<std::byte> to, const void* from) const {
  check(TILEWRIGHT_DRIVER(cuMemcpyDtoHAsync)(to.data(), reinterpret_cast<CUdeviceptr>(from),
                                             to.size(), stream_),
        kDoing);
  finish();
}

void Workspace::finish() const { check(TILEWRIGHT_DRIVER(cuStreamSynchronize)(stream_), kDoing); }

}  // namespace tilewright::cuda
