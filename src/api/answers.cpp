#include "api/answers.h"

#include <utility>

#include "ops/registry.h"

namespace tilewright::api {

static_assert(static_cast<int>(Origin::exact) == TW_ORIGIN_EXACT &&
              static_cast<int>(Origin::nearest) == TW_ORIGIN_NEAREST &&
              static_cast<int>(Origin::other_gpu) == TW_ORIGIN_OTHER_GPU &&
              static_cast<int>(Origin::default_config) == TW_ORIGIN_DEFAULT);

const TwAnswer& Answers::keep(const Answer& answer, const Problem& asked) {
  const std::optional<Record>& from = answer.from;
  const std::optional<BaselineTime> baseline = from ? from->faster_baseline() : std::nullopt;

  const std::scoped_lock lock(mutex_);
  std::string key;
  const auto text = [&](std::string value) {
    key += value + '\n';
    return texts_.insert(std::move(value)).first->c_str();
  };
  const TwAnswer made{.size = sizeof(TwAnswer),
                      .origin = static_cast<std::int32_t>(answer.origin),
                      .stale = (answer.stale.template_changed ? unsigned{TW_STALE_TEMPLATE} : 0) |
                               (answer.stale.nvrtc_changed ? unsigned{TW_STALE_NVRTC} : 0) |
                               (answer.stale.driver_changed ? unsigned{TW_STALE_DRIVER} : 0),
                      .template_name = text(answer.config.template_name),
                      .config = text(answer.config.key()),
                      .precision = text(std::string(find_op(asked.op).precision(answer.config))),
                      .from_problem = text(from ? from->workload.problem.key() : ""),
                      .from_gpu = text(from ? from->gpu.name : ""),
                      .lat_ms = answer.origin == Origin::exact ? from->median_ms() : 0,
                      .faster_baseline = text(baseline ? baseline->name : "")};
  key += fmt::format("{} {} {}", made.origin, made.stale, made.lat_ms);
  return answers_.try_emplace(std::move(key), made).first->second;
}

}  // namespace tilewright::api
