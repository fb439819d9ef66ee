#pragma once

#include "ops/check.h"
#include "ops/rotary/rotary.h"

namespace tilewright::rotary {

// See Op::check_case.
CheckCase check_case_of(const Problem& problem);

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu);

}  // namespace tilewright::rotary
