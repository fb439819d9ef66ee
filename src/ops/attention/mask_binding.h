#pragma once

#include "attention/parameters.cuh"
#include "ops/attention/attention.h"

namespace tilewright::attention {

// Checks a call's dense mask and its block mask or lists, and passes them on. `shape` has the
// call's own sizes. It leaves their places in scratch to the launch.
void bind_masks(const Shape& shape, const Arguments& arguments,
                kernel::AttentionParameters& parameters);

// Any tensor that broadcasts to a call's scores, as a kernel takes it.
kernel::Matrices bind_like_mask(const char* name, const TensorView& tensor, DType dtype,
                                const Shape& shape);

}  // namespace tilewright::attention
