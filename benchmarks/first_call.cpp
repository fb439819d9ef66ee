// The time from opening a store to the first launch, in a process that has its CUDA context. The
// first run may compile, so run it twice. TILEWRIGHT_DB picks the store.

#include <sys/resource.h>

#include <chrono>
#include <tilewright/tilewright.hpp>

#include "device.h"

namespace tilewright::benchmark {
namespace {

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

void run() {
  constexpr std::size_t kBytes = 64 << 20;
  const TwTensor in = tw::tensor(device_zeros(kBytes), TW_BF16, {1, 4608, 24, 128});
  const TwTensor out = tw::tensor(device_zeros(kBytes), TW_BF16, {1, 4608, 24, 128});
  void* const scratch = device_zeros(kBytes);
  synchronize();

  const double megabytes = peak_megabytes();
  const auto start = std::chrono::steady_clock::now();
  const tw::Store store("", TW_NO_WANTED);
  const tw::Plan plan =
      store.plan("attention batch=1 seq_len=4608 heads=24 head_dim=128 dtype=bf16");
  plan.launch({in, in, in, out}, scratch, kBytes, nullptr);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  synchronize();
  fmt::print("first call: {:.1f} ms, {:.1f} MB more at the peak, {} compiled\n", time.count(),
             peak_megabytes() - megabytes, store.counters().compiles);
}

}  // namespace
}  // namespace tilewright::benchmark

int main() { return tilewright::benchmark::run_on_gpu(tilewright::benchmark::run); }
