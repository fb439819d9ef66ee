#include "worker/attention/layout_study.h"

#include <array>
#include <utility>

#include "core/error.h"
#include "libtorch/dispatcher.h"
#include "ops/attention/attention.h"
#include "worker/compare.h"
#include "worker/gpu.h"
#include "worker/timing.h"

namespace tilewright::worker {
namespace {

using attention::kK, attention::kOut, attention::kQ, attention::kV;

struct Mode {
  std::string_view name;
  std::string_view copy;  // the stage that copies an input; empty if there is none
  bool is_head_major = false;
};

// The names are those of the published study, which timed SageAttention.
constexpr std::array<Mode, LayoutStudy::kModes> kAllModes{{{"hnd", "transpose_contiguous", true},
                                                           {"sage_nhd", "nhd_contiguous"},
                                                           {"sage_strided_nhd", ""}}};

Tensor copy_for(const Mode& mode, const Tensor& tensor) {
  if (!mode.is_head_major) return tensor.contiguous();
  return tensor.transpose(-2, -3).contiguous().transpose(-2, -3);
}

}  // namespace

LayoutStudy::LayoutStudy(const Plan& plan, const Problem& problem, Tensors fused)
    : plan_(plan), fused_(with_outputs(problem, std::move(fused))), outputs_(kModes) {
  if (problem.op != attention::op().name()) {
    throw Error(ErrorKind::usage, "the layout study is of attention, not of {}", problem.op);
  }
  fused_[kOut] = {};
  for (const Mode& mode : kAllModes) {
    trials_.push_back({.mode = std::string(mode.name), .q_shape = fused_[kQ].sizes()});
  }
}

void LayoutStudy::run(std::size_t mode, bool is_timed) {
  const Mode& way = kAllModes.at(mode);
  const torch::Device device = fused_.device();
  auto& stages = trials_[mode].stages_ms;
  std::size_t done = 0;
  const auto stage = [&](const std::string& name, const std::function<void()>& work) {
    if (stages.size() == done) stages.push_back({name, {}});
    const double time = wall_ms(device, work);
    if (is_timed) stages[done].second.push_back(time);
    ++done;
  };

  outputs_[mode] = {};
  Tensors call = fused_;
  for (const auto& [slot, name] : {std::pair{kQ, 'q'}, {kK, 'k'}, {kV, 'v'}}) {
    if (way.copy.empty()) continue;
    Tensor& input = call[slot];
    stage(fmt::format("{}_{}", name, way.copy), [&] { input = copy_for(way, input); });
  }
  stage("attention_kernel", [&] {
    call[kOut] = torch::call("empty_like", call[kQ]);  // in the queries' order, without their gaps
    const Arguments arguments = call.arguments();
    const Tensor scratch = torch::empty({static_cast<std::int64_t>(plan_.scratch_bytes(arguments))},
                                        {Type::uint8, device});
    plan_.launch(arguments, scratch.data_ptr(), current_stream(device));
  });
  stage("output_reshape", [&] {
    outputs_[mode] = call[kOut].reshape({-1, call[kOut].size(-2) * call[kOut].size(-1)});
  });
}

std::vector<LayoutTrial> LayoutStudy::results() const {
  std::vector<LayoutTrial> trials = trials_;
  for (std::size_t mode = 0; mode < kModes; ++mode) {
    const Comparison found = compare(outputs_[mode], outputs_.front(), {});
    trials[mode].output_shape = outputs_[mode].sizes();
    trials[mode].max_difference = found.absmax;
    trials[mode].mean_difference = found.mae;
  }
  return trials;
}

}  // namespace tilewright::worker
