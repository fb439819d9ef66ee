#pragma once

#include <memory>
#include <span>
#include <string>

#include "ops/manifest/manifest.h"
#include "ops/op.h"

namespace tilewright::manifest {

// `fixed` has a value for every name but the sizes. A launch refuses sizes that break one of the
// `constraints`. The manifest must outlive the plan.
std::unique_ptr<Plan> load_plan(const Manifest& manifest, const Kernel& kernel,
                                std::span<const Formula> constraints, const Problem& problem,
                                const Parameters& fixed, const std::string& cubin);

}  // namespace tilewright::manifest
