#pragma once

#include "ops/attention/attention.h"
#include "ops/check.h"

namespace tilewright::attention {

// See Op::check_case. `settings` holds all that the cubin was compiled with.
CheckCase check_case_of(const Problem& problem, const Config& settings, const Gpu& gpu);

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu);

}  // namespace tilewright::attention
