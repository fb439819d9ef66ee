#pragma once

#include <memory>
#include <string>

#include "ops/rotary/rotary.h"

namespace tilewright::rotary {

// `settings` holds all that the cubin was compiled with.
std::unique_ptr<Plan> load_plan(const Shape& family, const Config& settings, const Gpu& gpu,
                                const std::string& cubin);

}  // namespace tilewright::rotary
