#include "worker/fixture.h"

#include <algorithm>
#include <array>
#include <utility>

#include "worker/gpu.h"
#include "worker/timing.h"

namespace tilewright::worker {
namespace {

// Where PyTorch has no kernel to compare with, the error of rounding the exact answer stands in.
// A fused kernel rounds twice, its probabilities and its output, so it gets two such errors.
constexpr double kRoundings = 2;

constexpr std::array<std::pair<std::string_view, double Comparison::*>, 4> kMetrics{
    {{"absmax", &Comparison::absmax},
     {"mae", &Comparison::mae},
     {"mse", &Comparison::mse},
     {"rel_l1", &Comparison::rel_l1}}};

// The published records name the metrics of a lone `out` without a suffix.
std::string metric_name(std::string_view metric, const Output& output) {
  return output.name == "out" ? std::string(metric) : fmt::format("{}_{}", metric, output.name);
}

}  // namespace

Fixture::Fixture(Workload workload, torch::Device device)
    : workload_(std::move(workload)),
      harness_(&find_harness(workload_.problem.op)),
      inputs_(harness_->inputs(workload_.problem,
                               {.device = device,
                                .fused_qkv = workload_.conditions.layout == Layout::fused_qkv,
                                .nearly_full = true,
                                .seed = static_cast<std::uint64_t>(workload_.conditions.seed)})),
      expected_(harness_->reference(workload_.problem, inputs_, false)) {
  // Otherwise the first contender would wait for the reference, on its own time limit.
  synchronize(device);
}

Outcome Fixture::judge(const Tensors& outputs, std::string_view precision) const {
  std::vector<Output> checked = harness_->outputs(workload_.problem);
  // A baseline may lack an output after the first, such as the log-sum-exp.
  checked.erase(std::remove_if(checked.begin() + 1, checked.end(),
                               [&](const Output& each) { return !outputs[each.slot].defined(); }),
                checked.end());
  const std::optional<Allowance> allowance = harness_->allowance(precision);
  if (allowance) checked.front().tolerance = allowance->tolerance;
  for (Output& output : checked) {
    if (allowance && allowance->others.contains(output.slot))
      output.tolerance = allowance->others.at(output.slot);
  }
  Outcome outcome;
  std::vector<Comparison> comparisons;
  for (const Output& output : checked) {
    const Comparison& found = comparisons.emplace_back(
        compare(outputs[output.slot], expected_[output.slot], output.tolerance));
    const bool is_close = output.rel_l1 == 0 || found.rel_l1 <= output.rel_l1;
    if ((found.ok() && is_close) || outcome.status == Status::wrong) continue;
    outcome.status = Status::wrong;
    outcome.message =
        found.ok() ? fmt::format("the relative L1 error of {} is {:.3g}", output.name, found.rel_l1)
                   : fmt::format("{} of the {} elements of {} miss the reference, by up to {:.3g}",
                                 found.mismatches, expected_[output.slot].numel(), output.name,
                                 found.absmax);
  }
  const double rel_l1 = comparisons.front().rel_l1;
  if (allowance && outcome.status == Status::ok && rel_l1 > allowance->rel_l1) {
    outcome.status = Status::wrong;
    outcome.message = fmt::format("its relative L1 error is {:.3g}, above {}'s bound of {:.3g}",
                                  rel_l1, precision, allowance->rel_l1);
  }

  Accuracy accuracy{.rtol = checked.front().tolerance.rtol,
                    .atol = checked.front().tolerance.atol,
                    .errors = {},
                    .reference = std::string(harness_->reference_name())};
  for (const auto& [metric, member] : kMetrics) {
    for (std::size_t i = 0; i < checked.size(); ++i) {
      accuracy.errors.emplace_back(metric_name(metric, checked[i]), comparisons[i].*member);
    }
  }
  outcome.accuracy = std::move(accuracy);
  return outcome;
}

const std::vector<Tensors>& Fixture::copies() {
  if (!copies_.empty()) return copies_;
  std::vector<std::size_t> streamed = harness_->streamed_slots();
  std::erase_if(streamed, [&](std::size_t slot) { return !inputs_[slot].defined(); });
  std::int64_t bytes = 0;
  for (const std::size_t slot : streamed) bytes += inputs_[slot].nbytes();

  std::vector<Tensors> copies{with_outputs(workload_.problem, inputs_)};
  const std::size_t count = copies_to_outrun_l2(bytes, l2_bytes(inputs_.device()));
  const std::optional<Tensors> other = harness_->other_lengths(workload_.problem, inputs_);
  while (copies.size() < count || (other && copies.size() % 2 == 1)) {
    Tensors copy = other && copies.size() % 2 == 1 ? *other : inputs_;
    for (const std::size_t slot : streamed) copy[slot] = clone_with_strides(copy[slot]);
    copies.push_back(with_outputs(workload_.problem, copy));
  }
  copies_ = std::move(copies);
  return copies_;
}

ErrorBoundFixture::ErrorBoundFixture(const ErrorBound& bound, torch::Device device)
    : problem_(bound.problem), slot_(find_harness(problem_.op).outputs(problem_).front().slot) {
  const Harness& harness = find_harness(problem_.op);
  const std::vector<Baseline> baselines = harness.baselines(problem_);
  const auto peer = std::ranges::find(baselines, bound.baseline, &Baseline::name);
  const bool has_peer = peer != baselines.end() && device.is_cuda();

  for (const InputKind kind : bound.kinds) {
    const Tensors inputs = harness.inputs(problem_, {.device = device, .kind = kind});
    const Tensor exact = harness.reference(problem_, inputs, true)[slot_];
    const Type rounded = with_outputs(problem_, inputs)[slot_].type();
    const double peer_error = has_peer ? relative_error(peer->bind(inputs)()[slot_], exact)
                                       : kRoundings * relative_error(exact.to(rounded), exact);
    cases_.push_back({kind, inputs, exact, peer_error});
  }
}

std::string ErrorBoundFixture::objection(const ErrorBound& bound, const Case& tried,
                                         const Tensors& outputs) const {
  const bool is_l1 = bound.rel_l1.contains(tried.kind);
  const double error = relative_error(outputs[slot_], tried.exact, is_l1 ? 1 : 2);
  const double allowed = is_l1 ? bound.rel_l1.at(tried.kind) : bound.factor * tried.peer_error;
  if (error <= allowed) return {};
  return fmt::format("on {} inputs its relative error is {:.3g}, above the bound of {:.3g}",
                     kind_name(tried.kind), error, allowed);
}

}  // namespace tilewright::worker
