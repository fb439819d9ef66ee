#include "runtime/answer_json.h"

#include <nlohmann/json.hpp>

#include "ops/registry.h"

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

Json describe_source(const Answer& answer) {
  if (!answer.from) return nullptr;
  const Record& winner = *answer.from;
  Json from{{"source", answer.is_shipped ? "shipped" : "store"},
            {"gpu", winner.gpu.name},
            {"name", winner.workload.name},
            {"problem", winner.workload.problem.key()},
            {"lat_ms", winner.median_ms()},
            {"ts", winner.timestamp}};
  if (const auto baseline = winner.faster_baseline()) {
    from["faster_baseline"] = {{"name", baseline->name}, {"lat_ms", baseline->median_ms}};
  }
  return from;
}

}  // namespace

Json describe_answer(const Answer& answer, const Problem& problem, const Gpu& gpu) {
  return {{"origin", name_of(answer.origin)},
          {"stale", answer.stale.names()},
          {"template", answer.config.template_name},
          {"config", answer.config.parameters},
          {"precision", find_op(problem.op).precision(answer.config)},
          // Another problem's time, or another GPU's, says little of this one.
          {"lat_ms", answer.origin == Origin::exact ? Json(answer.from->median_ms()) : Json()},
          {"from", describe_source(answer)},
          {"gpu", gpu.name},
          {"problem", problem.key()}};
}

}  // namespace tilewright
