#include "runtime/compile_pool.h"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace tilewright {

int usable_cores() {
  // hardware_concurrency() ignores the share of a machine that a scheduler such as Slurm grants.
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

CompilePool::CompilePool(const cuda::CubinCache& cache, int threads)
    : CompilePool(
          [cache](const cuda::KernelSource& source) { return cache.find_or_compile(source); },
          threads) {}

CompilePool::CompilePool(Compiler compiler, int threads) : compiler_(std::move(compiler)) {
  for (int i = 0; i < std::max(1, threads); ++i) threads_.emplace_back([this] { work(); });
}

CompilePool::~CompilePool() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
}

std::shared_future<cuda::Compiled> CompilePool::submit(cuda::KernelSource source) {
  const std::string key = cuda::CubinCache::key(source);
  const std::scoped_lock lock(mutex_);
  std::shared_future<cuda::Compiled>& result = results_[key];
  if (!result.valid()) {
    queue_.push_back({std::move(source), {}});
    result = queue_.back().result.get_future().share();
    changed_.notify_one();
  }
  return result;
}

void CompilePool::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closing_ || !queue_.empty(); });
    if (is_closing_) return;
    Job job = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      job.result.set_value(compiler_(job.source));
    } catch (...) {
      job.result.set_exception(std::current_exception());
    }
  }
}

}  // namespace tilewright
