#pragma once

#include "ops/rotary/binding.h"

namespace tilewright::rotary::backward {

// Checks a call's arguments against its family. The CTAs and their partials are the plan's to set.
kernel::NormBackwardParameters bind(const Shape& family, const Arguments& arguments);

// Without a norm, the forward pass's kernel takes the gradients in the place of q and k.
kernel::RotaryParameters bind_without_norm(const Shape& family, const Arguments& arguments);

}  // namespace tilewright::rotary::backward
