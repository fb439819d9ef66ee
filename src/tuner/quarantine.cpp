#include "tuner/quarantine.h"

#include "core/transient.h"
#include "tuner/trials.h"

namespace tilewright::tuner {
namespace {

std::string template_key(const Problem& problem, const Config& config) {
  return kernel_key(problem, {config.template_name, {}});
}

}  // namespace

void Quarantine::note(const Record& record) {
  if (record.is_baseline() || is_transient(record)) return;
  History& history = templates_[template_key(record.workload.problem, record.config)];
  if (record.status == Status::ok) history.has_worked = true;
  if (record.status == Status::crashed || record.status == Status::timed_out) {
    history.lost.insert(record.config.key());
  }
}

bool Quarantine::bars(const Problem& problem, const Config& config) const {
  const auto found = templates_.find(template_key(problem, config));
  if (found == templates_.end()) return false;
  const History& history = found->second;
  return history.lost.contains(config.key()) ||
         (!history.has_worked && history.lost.size() >= kMostLossesOfATemplate);
}

}  // namespace tilewright::tuner
