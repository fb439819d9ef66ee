#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/op.h"

// Ops by name. Thread-safe, and an op lives as long as the process.
namespace tilewright {

// Those that are built in.
std::span<const Op* const> all_ops();
bool is_built_in(std::string_view name);

// One that is built in or was added, else a manifest of that name on the search path, which is read
// once. Throws ErrorKind::usage, suggesting the nearest name or naming the manifest's mistake.
const Op& find_op(std::string_view name);

// Null where find_op() would throw. A store may hold records of ops that are not to be found here.
const Op* try_find_op(std::string_view name);

// All that find_op() might find.
std::vector<std::string> op_names();

// From now on its name means this op. A name that is built in is refused.
const Op& add_op(std::unique_ptr<const Op> op);

}  // namespace tilewright
