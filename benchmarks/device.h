#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <exception>

#include "cuda/context.h"
#include "cuda/driver.h"
#include "cuda/library.h"

// What the benchmarks need of the driver beyond the library's own calls.
namespace tilewright::benchmark {

template <class Function>
Function* driver_function(const char* name) {
  Function* found = nullptr;
  cuda::Library("libcuda.so.1", "no driver").bind(found, name);
  return found;
}

// It lasts as long as the context.
inline void* device_zeros(std::size_t bytes) {
  CUdeviceptr memory = 0;
  cuda::check(driver_function<decltype(cuMemAlloc)>("cuMemAlloc_v2")(&memory, bytes), "allocating");
  cuda::check(driver_function<decltype(cuMemsetD16)>("cuMemsetD16_v2")(memory, 0, bytes / 2),
              "clearing memory");
  return reinterpret_cast<void*>(memory);
}

inline void synchronize() {
  cuda::check(driver_function<CUresult()>("cuCtxSynchronize")(), "waiting for the GPU");
}

// Runs `body` with the first GPU current, and returns main()'s status.
inline int run_on_gpu(void (*body)()) {
  try {
    const cuda::PrimaryContext context(0);
    const cuda::ContextScope scope(context);
    fmt::print("{}\n", cuda::describe_device(0).name);
    body();
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}

}  // namespace tilewright::benchmark
