#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/cubin_cache.h"
#include "ops/check.h"

namespace tilewright {

// Runs one family's kernels on a small problem, beside the op's plain reference kernel. It uses a
// stream and memory of its own in the current context, and so can run while a graph is captured.
// Its kernels stay loaded for as long as it lives, since unloading would end a capture.
class FirstUseCheck {
 public:
  // The cache must outlive it.
  FirstUseCheck(Gpu gpu, const cuda::CubinCache& cache);
  ~FirstUseCheck();

  // The kernels that a check runs, beside the one that it judges.
  static std::vector<cuda::KernelSource> sources(const Problem& problem, const Gpu& gpu);

  // Why the plan must not be served; empty if it passes. `cubin` is what it was loaded from. A
  // verdict is kept in the cache, and holds for this kind of GPU and this driver.
  std::string objection(const Plan& plan, const Problem& problem, const Config& config,
                        const std::string& cubin);

 private:
  struct Kernels;

  std::string run(const Plan& plan, const CheckCase& tried);

  Gpu gpu_;
  const cuda::CubinCache* cache_;
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace tilewright
