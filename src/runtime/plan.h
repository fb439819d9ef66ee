#pragma once

#include <memory>

#include "cuda/cubin_cache.h"
#include "ops/op.h"

namespace tilewright {

// Loads a config, such as a query's answer, into the current context. Compiles it only if the
// cache lacks it.
std::unique_ptr<Plan> make_plan(const Problem& problem, const Config& config, const Gpu& gpu,
                                const cuda::CubinCache& cache);

}  // namespace tilewright
