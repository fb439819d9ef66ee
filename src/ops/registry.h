#pragma once

#include <span>
#include <string_view>

#include "ops/op.h"

namespace tilewright {

std::span<const Op* const> all_ops();

// Throws ErrorKind::usage, suggesting the nearest name.
const Op& find_op(std::string_view name);

}  // namespace tilewright
