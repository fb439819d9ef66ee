#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cuda/cubin_cache.h"

namespace tilewright {

// The cores that this process may run on.
int usable_cores();

// Compiles on several threads, in the order of submission. Thread-safe. Its destructor drops the
// work that has not started and waits for the rest.
class CompilePool {
 public:
  using Compiler = std::function<cuda::Compiled(const cuda::KernelSource&)>;

  explicit CompilePool(const cuda::CubinCache& cache, int threads = usable_cores());
  CompilePool(Compiler compiler, int threads);
  ~CompilePool();

  // Sources that give the same cubin share one result, which the pool keeps. The future throws
  // what the compile threw.
  std::shared_future<cuda::Compiled> submit(cuda::KernelSource source);

 private:
  struct Job {
    cuda::KernelSource source;
    std::promise<cuda::Compiled> result;
  };

  void work();

  Compiler compiler_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_closing_ = false;
  std::deque<Job> queue_;
  std::map<std::string, std::shared_future<cuda::Compiled>> results_;
  std::vector<std::jthread> threads_;  // last, so that they end before what they use
};

}  // namespace tilewright
