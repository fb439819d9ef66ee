#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "core/cores.h"
#include "cuda/cubin_cache.h"

namespace tilewright {

// Compiles on several threads, in the order of submission. Thread-safe. Its destructor drops the
// work that has not started and waits for the rest.
class CompilePool {
 public:
  using Compiler = std::function<cuda::Compiled(const cuda::KernelSource&)>;

  // Of finished results. An older one is compiled again, or read from the compiler's cache.
  static constexpr std::size_t kKeptBytes = 64 << 20;

  explicit CompilePool(const cuda::CubinCache& cache, int threads = usable_cores());
  CompilePool(Compiler compiler, int threads);
  ~CompilePool();

  [[nodiscard]] int threads() const { return static_cast<int>(threads_.size()); }

  // Sources that give the same cubin share one result. The future throws what the compile threw.
  std::shared_future<cuda::Compiled> submit(cuda::KernelSource source);
  // The same, but a source that is not yet queued goes ahead of those that are.
  std::shared_future<cuda::Compiled> submit_urgent(cuda::KernelSource source);

 private:
  struct Job {
    cuda::KernelSource source;
    std::string key;
    std::promise<cuda::Compiled> result;
  };

  std::shared_future<cuda::Compiled> enqueue(cuda::KernelSource source, bool is_urgent);
  void work();
  void keep(std::string key, std::size_t bytes);

  Compiler compiler_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_closing_ = false;
  std::deque<Job> queue_;
  std::map<std::string, std::shared_future<cuda::Compiled>> results_;
  std::deque<std::pair<std::string, std::size_t>> finished_;  // keys and sizes, oldest first
  std::size_t finished_bytes_ = 0;
  std::vector<std::jthread> threads_;  // last, so that they end before what they use
};

}  // namespace tilewright
