#include "ops/registry.h"

#include <algorithm>
#include <array>
#include <mutex>

#include "core/error.h"
#include "core/text.h"
#include "ops/added_ops.h"
#include "ops/attention/attention.h"
#include "ops/attention/backward/backward.h"
#include "ops/manifest/loading.h"
#include "ops/rotary/rotary.h"

namespace tilewright {
namespace {

const Op* look_up(std::string_view typed) {
  const std::string name = lower_case(typed);
  for (const Op* op : all_ops()) {
    if (op->name() == name) return op;
  }
  static std::mutex searching;  // so that two threads do not each add the op
  const std::scoped_lock lock(searching);
  if (const Op* op = added_op(name)) return op;
  std::unique_ptr<const Op> op = manifest::search_for(name);
  return op ? &add_op(std::move(op)) : nullptr;
}

}  // namespace

std::span<const Op* const> all_ops() {
  static const std::array ops{&attention::op(), &rotary::op(), &attention::backward::op(),
                              &rotary::backward_op()};
  return ops;
}

bool is_built_in(std::string_view name) {
  return std::ranges::any_of(all_ops(), [&](const Op* op) { return op->name() == name; });
}

const Op& find_op(std::string_view name) {
  if (const Op* op = look_up(name)) return *op;
  const std::string advice = suggest(name, op_names());
  throw Error(ErrorKind::usage, "unknown op '{}'; {}{}", name, advice,
              advice.ends_with('?') ? "" : ", or put its manifest's folder in TILEWRIGHT_OPS");
}

const Op* try_find_op(std::string_view name) {
  try {
    return look_up(name);
  } catch (const Error&) {
    return nullptr;
  }
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const Op* op : all_ops()) names.push_back(op->name());
  for (const auto& more : {added_op_names(), manifest::names_on_search_path()}) {
    for (const std::string& name : more) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

}  // namespace tilewright
