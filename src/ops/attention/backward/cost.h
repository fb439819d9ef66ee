#pragma once

#include "ops/attention/backward/backward.h"

namespace tilewright::attention::backward {

Work work_of(const Shape& shape);

// About how long a call takes, in the GPU's clocks. It only ranks configs that were not timed.
double expected_clocks(const Shape& shape, const Config& config, const Gpu& gpu);

}  // namespace tilewright::attention::backward
