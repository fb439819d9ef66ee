#include "tuner/bench.h"

#include <algorithm>

#include "tuner/racing.h"
#include "tuner/tuner.h"

namespace tilewright::tuner {

Pick pick_for_bench(const Workload& workload, const std::string& template_name,
                    const DeviceInfo& device, const Catalog& catalog, const Store& store) {
  const Answer answer = catalog.query(workload.problem, device.gpu);
  const bool has_won =
      answer.origin == Origin::exact && answer.config.template_name == template_name;
  if (template_name.empty() || has_won) return {answer.config, std::string(name_of(answer.origin))};

  const std::vector<Config> configs = candidates(workload.problem, device.gpu, template_name);
  // A huge problem has times of its own only for its finalists.
  for (const Workload& timed : {workload, screening_workload(workload)}) {
    std::vector<Record> records = store.fresh_records(timed, device.gpu, device.toolchain);
    std::erase_if(
        records, [&](const Record& each) { return std::ranges::count(configs, each.config) == 0; });
    const std::vector<Record> best = leaders(records, {.places = 1, .margin = 0});
    if (!best.empty()) return {best.front().config, "recorded"};
  }
  return {configs.front(), std::string(name_of(Origin::default_config))};
}

std::optional<double> Benchmark::speed_over(const Record& baseline) const {
  if (ours.samples_ms.empty() || baseline.samples_ms.empty()) return std::nullopt;
  return baseline.median_ms() / ours.median_ms();
}

Benchmark bench(const Workload& workload, const Config& config, Timing timing, Trials& trials) {
  trials.require_room(workload.problem);
  std::vector<std::string> names;
  for (const BaselineInfo& baseline : trials.baselines(workload)) names.push_back(baseline.name);
  const std::vector<Record> records =
      trials.run(workload, {&config, 1}, names, benchmark_method(timing, workload.conditions.load));
  return {records.front(), {records.begin() + 1, records.end()}};
}

}  // namespace tilewright::tuner
