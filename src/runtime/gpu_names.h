#pragma once

#include <span>
#include <string_view>

#include "core/gpu.h"

namespace tilewright {

// Whether `typed` is the whole name, or one word of it such as "H100", in any letter case.
bool names_gpu(std::string_view typed, std::string_view name);

// The GPU that a user means: the known one of that name, a target such as "sm_89", or the only
// known name with that word. A name that a MIG slice shares means the whole card. Any other name
// gets a GPU that no record matches, with the architecture of its model or else limits that every
// supported card meets.
Gpu resolve_gpu(std::string_view typed, std::span<const Gpu> known);

}  // namespace tilewright
