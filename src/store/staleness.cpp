#include "store/staleness.h"

#include "ops/registry.h"

namespace tilewright {

std::vector<std::string> Staleness::names() const {
  std::vector<std::string> names;
  if (template_changed) names.emplace_back("template");
  if (nvrtc_changed) names.emplace_back("nvrtc");
  if (driver_changed) names.emplace_back("driver");
  return names;
}

Staleness staleness(const Record& record, const Toolchain& now) {
  const Op* op = try_find_op(record.workload.problem.op);
  const Template* current = op ? op->find_template(record.config.template_name) : nullptr;
  const Toolchain& then = record.environment.toolchain;
  return {.template_changed = op && (current == nullptr || current->hash != record.template_hash),
          .nvrtc_changed = !now.nvrtc.empty() && now.nvrtc != then.nvrtc,
          .driver_changed = !now.driver.empty() && now.driver != then.driver};
}

}  // namespace tilewright
