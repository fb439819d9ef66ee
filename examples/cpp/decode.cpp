// A decode loop over a growing cache of keys, through a family.

#include <cuda.h>

#include <iostream>
#include <tilewright/tilewright.hpp>

namespace {

void check_cuda(CUresult result) {
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("CUDA failed with error " + std::to_string(result));
  }
}

void* device_zeros(std::size_t bytes) {
  CUdeviceptr memory = 0;
  check_cuda(cuMemAlloc(&memory, bytes));
  check_cuda(cuMemsetD16(memory, 0, bytes / 2));
  return reinterpret_cast<void*>(memory);
}

// An engine would use its own allocator. This one only grows, and frees nothing.
class Scratch {
 public:
  void* operator()(std::size_t bytes) {
    if (bytes > capacity_) memory_ = device_zeros(capacity_ = 2 * bytes);
    return memory_;
  }

 private:
  void* memory_ = nullptr;
  std::size_t capacity_ = 0;
};

void decode() {
  constexpr std::int64_t kSteps = 4096;
  const TwTensor q = tw::tensor(device_zeros(2 * 32 * 128), TW_BF16, {1, 1, 32, 128});
  const TwTensor out = tw::tensor(device_zeros(2 * 32 * 128), TW_BF16, {1, 1, 32, 128});
  TwTensor k = tw::tensor(device_zeros(2 * kSteps * 8 * 128), TW_BF16, {1, kSteps, 8, 128});
  TwTensor v = tw::tensor(device_zeros(2 * kSteps * 8 * 128), TW_BF16, {1, kSteps, 8, 128});
  Scratch scratch;

  const tw::Store store;
  const tw::Family attention =
      store.family("attention heads=32 kv_heads=8 head_dim=128 dtype=bf16");
  for (std::int64_t length = 1; length <= kSteps; ++length) {
    k.shape[1] = v.shape[1] = length;
    attention.launch({q, k, v, out}, scratch, /*stream=*/nullptr);
  }
  check_cuda(cuCtxSynchronize());

  const TwCounters counters = store.counters();
  std::cout << "ran " << kSteps << " steps; kernels: " << counters.kernels << " loaded, "
            << counters.compiles << " compiled\n";
}

}  // namespace

int main() {
  try {
    CUcontext context = nullptr;
    check_cuda(cuInit(0));
    check_cuda(cuDevicePrimaryCtxRetain(&context, 0));
    check_cuda(cuCtxSetCurrent(context));
    decode();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
