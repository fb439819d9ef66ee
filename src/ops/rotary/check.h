#pragma once

#include "ops/check.h"
#include "ops/rotary/rotary.h"

namespace tilewright::rotary {

// Rotary alone must be exact. A norm sums in its own order, which can move a value by one rounding.
// This holds for weights near 1, and inputs and tables that are normal.
ErrorLimit error_limit_of(const Shape& family);

// In FP8, such a rounding can move a key to the next code. This holds for scales from 1.
ErrorLimit cache_limit_of(const Shape& family);

// See Op::check_case.
CheckCase check_case_of(const Problem& problem);

// For a call's q, or for its k.
kernel::RotaryReferenceParameters reference_parameters(const Shape& family, const Arguments& call,
                                                       bool is_key, const TensorView& out);

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu);

}  // namespace tilewright::rotary
