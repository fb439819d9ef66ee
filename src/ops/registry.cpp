#include "ops/registry.h"

#include <array>

#include "core/error.h"
#include "core/text.h"
#include "ops/attention/attention.h"
#include "ops/rotary/rotary.h"

namespace tilewright {

std::span<const Op* const> all_ops() {
  static const std::array ops{&attention::op(), &rotary::op()};
  return ops;
}

const Op& find_op(std::string_view name) {
  const std::string wanted = lower_case(name);
  std::vector<std::string> names;
  for (const Op* op : all_ops()) {
    if (op->name() == wanted) return *op;
    names.push_back(op->name());
  }
  throw Error(ErrorKind::usage, "unknown op '{}'; {}", name, suggest(name, names));
}

}  // namespace tilewright
