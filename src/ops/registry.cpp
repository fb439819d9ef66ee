#include "ops/registry.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "core/error.h"
#include "core/text.h"
#include "ops/attention/attention.h"
#include "ops/rotary/rotary.h"

namespace tilewright {
namespace {

struct AddedOps {
  std::recursive_mutex mutex;
  std::vector<std::unique_ptr<const Op>> owned;  // callers may still use one that was replaced
  std::map<std::string, const Op*> by_name;
};

AddedOps& added_ops() {
  // Never destroyed: a host's static object may close its store after ours are gone.
  static AddedOps& ops = *new AddedOps;
  return ops;
}

const Op* look_up(std::string_view typed) {
  const std::string name = lower_case(typed);
  for (const Op* op : all_ops()) {
    if (op->name() == name) return op;
  }
  AddedOps& added = added_ops();
  const std::scoped_lock lock(added.mutex);
  if (const auto found = added.by_name.find(name); found != added.by_name.end()) {
    return found->second;
  }
  return nullptr;
}

}  // namespace

std::span<const Op* const> all_ops() {
  static const std::array ops{&attention::op(), &rotary::op()};
  return ops;
}

bool is_built_in(std::string_view name) {
  return std::ranges::any_of(all_ops(), [&](const Op* op) { return op->name() == name; });
}

const Op& find_op(std::string_view name) {
  if (const Op* op = look_up(name)) return *op;
  throw Error(ErrorKind::usage, "unknown op '{}'; {}", name, suggest(name, op_names()));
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
  AddedOps& added = added_ops();
  const std::scoped_lock lock(added.mutex);
  for (const auto& [name, op] : added.by_name) names.push_back(name);
  return names;
}

const Op& add_op(std::unique_ptr<const Op> op) {
  if (is_built_in(op->name())) {
    throw Error(ErrorKind::usage, "the op '{}' is built in; choose another name", op->name());
  }
  AddedOps& added = added_ops();
  const std::scoped_lock lock(added.mutex);
  const Op& kept = *added.owned.emplace_back(std::move(op));
  added.by_name[kept.name()] = &kept;
  return kept;
}

}  // namespace tilewright
