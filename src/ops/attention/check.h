#pragma once

#include "ops/attention/binding.h"
#include "ops/check.h"

namespace tilewright::attention {

// No tile divides these, and the keys go more than once round the longest ring of stages.
inline constexpr int kCheckedBatch = 3, kCheckedKeys = 811, kMostCheckedQueries = 677;

// These three serve both passes.
Problem resized_for_check(const Problem& problem, int seq_len, int kv_heads);
// The case has its problem and its limits.
void make_up_inputs(CheckCase& made);
kernel::AttentionReferenceParameters reference_parameters(const Binding& bound,
                                                          const Arguments& call);

// See Op::check_case. `settings` holds all that the cubin was compiled with.
CheckCase check_case_of(const Problem& problem, const Config& settings, const Gpu& gpu);

Prelude reference_prelude(const Shape& family);
ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu);

}  // namespace tilewright::attention
