#pragma once

#include <optional>

#include "core/record.h"

namespace tilewright {

// The versions that are loaded in this process; empty for a library that is missing. Records must
// carry these, since queries compare with them.
Toolchain loaded_toolchain();

// The first visible GPU, if there is one.
std::optional<Gpu> local_gpu();

}  // namespace tilewright
