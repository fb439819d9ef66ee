#pragma once

#include <memory>
#include <string>

#include "ops/rotary/rotary.h"
#include "rotary/parameters.cuh"

namespace tilewright::rotary {

using Binder = kernel::RotaryParameters (*)(const Shape& family, const Arguments& arguments);

// `settings` holds all that the cubin was compiled with.
std::unique_ptr<Plan> load_plan(const Shape& family, Binder binder, const Config& settings,
                                const Gpu& gpu, const std::string& cubin);

}  // namespace tilewright::rotary
