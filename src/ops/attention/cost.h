#pragma once

#include "ops/attention/attention.h"

namespace tilewright::attention {

// About what each precision class gains on the one before it, as a logarithm.
inline constexpr double kGainOfAClass = 0.08;

Work work_of(const Shape& shape);

// See Op::distance. `winner` may be from an older template, and lack parameters.
double transfer_cost(const Shape& wanted, const Shape& tuned, const Config& winner, const Gpu& gpu);

}  // namespace tilewright::attention
