#pragma once

#include "attention/parameters.cuh"
#include "ops/attention/attention.h"

namespace tilewright::attention {

// Checks a call's dense mask and its block mask or lists, and passes them on. `shape` has the
// call's own sizes. It leaves their places in scratch to the launch.
void bind_masks(const Shape& shape, const Arguments& arguments,
                kernel::AttentionParameters& parameters);

}  // namespace tilewright::attention
