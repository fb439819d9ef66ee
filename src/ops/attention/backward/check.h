#pragma once

#include "ops/attention/backward/backward.h"
#include "ops/check.h"

namespace tilewright::attention::backward {

// See Op::check_case.
CheckCase check_case_of(const Problem& problem, const Gpu& gpu);

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu);

}  // namespace tilewright::attention::backward
