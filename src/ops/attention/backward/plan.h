#pragma once

#include <memory>
#include <string>

#include "ops/attention/backward/backward.h"

namespace tilewright::attention::backward {

// `settings` holds all that the cubin was compiled with.
std::unique_ptr<Plan> load_plan(const Shape& family, const Config& settings, const Gpu& gpu,
                                const std::string& cubin);

}  // namespace tilewright::attention::backward
