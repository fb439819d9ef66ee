#pragma once

#include <string>
#include <vector>

#include "ops/op.h"

// The ops that add_op() has been given. Unlike find_op(), these search no folder.
namespace tilewright {

// Null if there is none.
const Op* added_op(const std::string& name);
std::vector<std::string> added_op_names();

}  // namespace tilewright
