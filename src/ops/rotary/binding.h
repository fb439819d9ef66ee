#pragma once

#include "ops/rotary/rotary.h"
#include "rotary/parameters.cuh"

namespace tilewright::rotary {

// The most channels that one access can move, given the family's sizes.
int widest_vector(const Shape& family);

// Refuses more than the kernel can number.
void check_tokens(std::int64_t tokens);

void check_norm_scalars(const Arguments& arguments);

// `first` is the tensor that gives a call its batch and its length.
kernel::Rows bind_heads(const Shape& family, const char* name, const TensorView& tensor,
                        const TensorView& first, int heads);
// All of `p` but q, k and their outputs.
void bind_shared(const Shape& family, const Arguments& arguments, const TensorView& first,
                 kernel::RotaryParameters& p);

// Checks a call's arguments against its family. Tensors must be aligned to the widest vector, so
// that what is accepted does not depend on the config.
kernel::RotaryParameters bind(const Shape& family, const Arguments& arguments);

}  // namespace tilewright::rotary
