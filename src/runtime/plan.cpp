#include "runtime/plan.h"

#include "ops/registry.h"

namespace tilewright {

std::unique_ptr<Plan> make_plan(const Problem& problem, const Config& config, const Gpu& gpu,
                                const cuda::CubinCache& cache) {
  const Op& op = find_op(problem.op);
  return op.load(problem, config, gpu,
                 cache.find_or_compile(op.source(problem, config, gpu)).cubin);
}

}  // namespace tilewright
