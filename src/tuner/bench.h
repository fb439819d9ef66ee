#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/catalog.h"
#include "tuner/trials.h"

namespace tilewright::tuner {

struct Pick {
  Config config;
  std::string origin;  // a query's origin, or "recorded"
};

// What a query answers. With a template's name: its config in that answer, else its fastest fresh
// record, else its default.
Pick pick_for_bench(const Workload& workload, const std::string& template_name,
                    const DeviceInfo& device, const Catalog& catalog, const Store& store);

// One config and PyTorch's kernels, timed side by side.
struct Benchmark {
  Record ours;
  std::vector<Record> baselines;

  // The baseline's time over ours, if both have one.
  [[nodiscard]] std::optional<double> speed_over(const Record& baseline) const;
};

Benchmark bench(const Workload& workload, const Config& config, Timing timing, Trials& trials);

}  // namespace tilewright::tuner
