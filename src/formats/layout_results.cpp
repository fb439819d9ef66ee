#include "formats/layout_results.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/statistics.h"

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

Json timing_of(std::vector<double> times) {
  for (double& time : times) time /= 1000;
  Json timing{{"count", times.size()}, {"mean_s", spread_of(times).mean}};
  std::ranges::sort(times);
  for (const int percent : {50, 90, 95, 99}) {
    const double rank = percent / 100.0 * static_cast<double>(times.size() - 1);
    const auto below = static_cast<std::size_t>(rank),
               above = static_cast<std::size_t>(std::ceil(rank));
    timing[fmt::format("p{}_s", percent)] =
        std::lerp(times[below], times[above], rank - std::floor(rank));
  }
  timing["min_s"] = times.front();
  timing["max_s"] = times.back();
  return timing;
}

}  // namespace

Json layout_results(std::span<const LayoutTrial> trials, const std::string& backend) {
  Json results = Json::array();
  for (const LayoutTrial& trial : trials) {
    Json timings = Json::object();
    double total = 0;
    for (const auto& [stage, times] : trial.stages_ms) {
      total += (timings[stage] = timing_of(times))["mean_s"].get<double>();
    }
    results.push_back(
        {{"segment", "all"},
         {"segment_tuple", nullptr},
         {"backend", backend},
         {"layout_mode", trial.mode},
         {"q_shape", trial.q_shape},
         {"output_shape", trial.output_shape},
         {"timings", timings},
         {"layout_attention_total_mean_s", total},
         {"reference_backend", backend + ":" + trials.front().mode},
         {"reference_diff", {{"max", trial.max_difference}, {"mean", trial.mean_difference}}},
         {"status", "ok"}});
  }
  return results;
}

}  // namespace tilewright
