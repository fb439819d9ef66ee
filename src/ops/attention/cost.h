#pragma once

#include "ops/attention/attention.h"

namespace tilewright::attention {

Work work_of(const Shape& shape);

// See Op::distance. `winner` may be from an older template, and lack parameters.
double transfer_cost(const Shape& wanted, const Shape& tuned, const Config& winner, const Gpu& gpu);

}  // namespace tilewright::attention
