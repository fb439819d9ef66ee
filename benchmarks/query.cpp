// The cost of a repeated query, alone and on 16 threads. It needs no GPU.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <latch>
#include <new>
#include <thread>
#include <tilewright/tilewright.hpp>
#include <vector>

namespace {

constexpr int kQueries = 2'000'000;
constexpr const char* kProblem = "attention batch=1 seq_len=4608 heads=24 head_dim=128 dtype=bf16";

thread_local long allocations = 0;

// The thread's own time, so that more threads than cores still compare.
double thread_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

void measure(const tw::Store& store, int threads) {
  std::vector<std::pair<double, long>> costs(threads);
  std::latch ready(threads);
  std::vector<std::jthread> running;
  for (auto& cost : costs) {
    running.emplace_back([&] {
      auto answer = tw::sized<TwAnswer>();
      const auto query = [&] {
        tw::check(tw_query_gpu(store.handle(), "sm_90a", kProblem, &answer));
      };
      query();
      ready.arrive_and_wait();
      allocations = 0;
      const double start = thread_nanoseconds();
      for (int i = 0; i < kQueries; ++i) query();
      cost = {(thread_nanoseconds() - start) / kQueries, allocations};
    });
  }
  running.clear();
  long allocated = 0;
  for (const auto& cost : costs) allocated += cost.second;
  fmt::print("{:2} threads: {:.0f} ns a query on the slowest, {} allocations\n", threads,
             std::ranges::max(costs).first, allocated);
}

}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
// Out of line, or GCC takes its free() for a mismatch with new.
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }

int main() {
  const tw::Store store;
  for (const int threads : {1, 16}) measure(store, threads);
}
