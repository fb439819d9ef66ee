#include "ops/added_ops.h"

#include <map>
#include <mutex>

#include "core/error.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

struct AddedOps {
  std::mutex mutex;
  std::vector<std::unique_ptr<const Op>> owned;  // callers may still use one that was replaced
  std::map<std::string, const Op*> by_name;
};

AddedOps& added_ops() {
  // Never destroyed: a host's static object may close its store after ours are gone.
  static AddedOps& ops = *new AddedOps;
  return ops;
}

}  // namespace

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

const Op* added_op(const std::string& name) {
  AddedOps& added = added_ops();
  const std::scoped_lock lock(added.mutex);
  const auto found = added.by_name.find(name);
  return found == added.by_name.end() ? nullptr : found->second;
}

std::vector<std::string> added_op_names() {
  AddedOps& added = added_ops();
  const std::scoped_lock lock(added.mutex);
  std::vector<std::string> names;
  for (const auto& [name, op] : added.by_name) names.push_back(name);
  return names;
}

}  // namespace tilewright
