#pragma once

#include "ops/rotary/plan.h"

namespace tilewright::rotary::backward {

// `settings` holds all that the cubin was compiled with.
std::unique_ptr<Plan> load_plan(const Shape& family, const Config& settings, const Gpu& gpu,
                                const std::string& cubin);

}  // namespace tilewright::rotary::backward
