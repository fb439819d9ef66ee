// The host's time for a launch, beside a bare cuLaunchKernel of an empty kernel.

#include <algorithm>
#include <chrono>
#include <tilewright/tilewright.hpp>
#include <vector>

#include "cuda/compiler.h"
#include "cuda/kernel.h"
#include "device.h"

namespace tilewright::benchmark {
namespace {

constexpr std::size_t kBytes = 64 << 20;

// In bursts too short to fill the driver's queue, so that the GPU's time does not count.
template <class Launch>
double median_microseconds(Launch launch) {
  constexpr int kBurst = 100;
  std::vector<double> times(201);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kBurst; ++i) launch();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    synchronize();
  }
  std::ranges::sort(times);
  return times[times.size() / 2] / kBurst;
}

double bare_microseconds() {
  const cuda::Module module(cuda::compile({.template_hash = "",
                                           .text = "extern \"C\" __global__ void empty() {}",
                                           .headers = {},
                                           .target = cuda::describe_device(0).target()})
                                .cubin);
  CUkernel kernel = nullptr;
  CUfunction empty = nullptr;
  cuda::check(cuda::driver().cuLibraryGetKernel(&kernel, module.handle(), "empty"), "loading");
  cuda::check(cuda::driver().cuKernelGetFunction(&empty, kernel), "loading");
  auto* const launch = driver_function<decltype(cuLaunchKernel)>("cuLaunchKernel");
  return median_microseconds([&] {
    cuda::check(launch(empty, 1, 1, 1, 32, 1, 1, 0, nullptr, nullptr, nullptr), "launching");
  });
}

void run() {
  const tw::Store store("", TW_NO_WANTED);
  void* const in = device_zeros(kBytes);
  void* const out = device_zeros(kBytes);
  void* const scratch = device_zeros(kBytes);
  const double bare = bare_microseconds();
  fmt::print("cuLaunchKernel: {:.2f} us\n", bare);

  const auto report = [&](const char* name, const char* words, const tw::Arguments& call) {
    const tw::Family family = store.family(words);
    const tw::Plan plan = family.plan(call);
    const std::size_t bytes = plan.scratch_bytes(call);
    const double by_plan = median_microseconds(
        [&] { plan.launch(call, bytes > 0 ? scratch : nullptr, kBytes, nullptr); });
    const double by_family = median_microseconds(
        [&] { family.launch(call, [&](std::size_t) { return scratch; }, nullptr); });
    fmt::print("{} ({}): plan {:+.2f} us, family {:+.2f} us\n", name, plan.answer().template_name,
               by_plan - bare, by_family - bare);
  };
  const auto rows = [](void* memory, std::int64_t tokens) {
    return tw::tensor(memory, TW_BF16, {1, tokens, 8, 64});
  };
  const TwTensor table = tw::tensor(in, TW_BF16, {128, 1, 32});
  report("rotary", "rotary heads=8 head_dim=64 rotary_dim=32 dtype=bf16",
         {rows(in, 128), rows(in, 128), table, table, rows(out, 128), rows(scratch, 128)});
  const char* const attention = "attention heads=8 head_dim=64 dtype=bf16";
  report("attention", attention, {rows(in, 128), rows(in, 128), rows(in, 128), rows(out, 128)});
  report("decode", attention, {rows(in, 1), rows(in, 32), rows(in, 32), rows(out, 1)});
  report("split decode, two kernels", attention,
         {rows(in, 1), rows(in, 8192), rows(in, 8192), rows(out, 1)});
}

}  // namespace
}  // namespace tilewright::benchmark

int main() { return tilewright::benchmark::run_on_gpu(tilewright::benchmark::run); }
