// What the template `hopper_wide` adds to attention/config.cuh.
#pragma once

#include "attention/config.cuh"

namespace tilewright::kernel {

// Whether the late half of P·V waits for the next block's Q·K. It then runs beside that block's
// softmax, when the tensor cores would be idle, but holds its values for longer.
constexpr bool kDefers = TW_DEFERS;

}  // namespace tilewright::kernel
