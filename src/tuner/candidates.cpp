#include "tuner/candidates.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/registry.h"

namespace tilewright::tuner {
namespace {

// SQL walks a grid this large in a few hundredths of a second.
constexpr std::size_t kQuickGrid = 200'000;
// A budget affords a walk over this many points for each of its seconds: about a tenth of it.
constexpr double kPointsABudgetedSecond = 200'000;

}  // namespace

Candidates::Candidates(const Workload& workload, const Gpu& gpu, const Options& options)
    : op_(&find_op(workload.problem.op)), facts_(op_->facts(workload.problem, gpu)) {
  for (const Template& each : op_->templates()) {
    if (options.is_exhaustive || op_->has_cost_model()) break;
    if (options.template_name.empty() || each.name == options.template_name) {
      add_template(each, options, workload.conditions.seed);
    }
  }
  if (!configs_.empty()) return;
  // This lists every one, or says why there is none.
  for (Config& config : candidates(workload.problem, gpu, options.template_name)) {
    add(std::move(config));
  }
}

void Candidates::add_template(const Template& source, const Options& options, std::uint64_t seed) {
  const std::size_t most = std::clamp(2 * options.most_trials, kMostListed, kMaxCandidates);
  const Space& space = source.space;
  const std::size_t grid = space.grid_points();
  Space::Sample sample;
  if (grid > kQuickGrid || (grid > most && space.count(facts_, most + 1) > most)) {
    sample = space.sample(facts_, most, seed);
  }
  const bool can_walk = static_cast<double>(grid) <=
                        kPointsABudgetedSecond * options.budget_seconds.value_or(INFINITY);
  if (sample.points.empty() || (sample.legal_estimate <= most && can_walk)) {
    for (Parameters& point : space.points(facts_)) add({source.name, std::move(point)});
    return;
  }
  add({source.name, space.preferred(facts_).value()});
  for (Parameters& point : sample.points) add({source.name, std::move(point)});
  sampled_.push_back(&source);
  unlisted_ += std::max(sample.legal_estimate, sample.points.size() + 1) - sample.points.size();
}

std::optional<std::size_t> Candidates::index_of(const Config& config) const {
  const auto found = indices_.find(config.key());
  return found == indices_.end() ? std::nullopt : std::optional(found->second);
}

void Candidates::add(Config config) {
  if (!indices_.emplace(config.key(), configs_.size()).second) return;
  configs_.push_back(std::move(config));
  if (unlisted_ > 1) --unlisted_;
}

bool Candidates::admit(const Config& config) {
  if (index_of(config)) return true;
  const auto source = std::ranges::find(sampled_, config.template_name, &Template::name);
  if (source == sampled_.end() || !(*source)->space.contains(config.parameters, facts_)) {
    return false;
  }
  add(config);
  return true;
}

bool Candidates::add_neighbours(const Config& config) {
  const auto source = std::ranges::find(sampled_, config.template_name, &Template::name);
  if (source == sampled_.end()) return false;
  const std::size_t before = configs_.size();
  for (Parameters& point : (*source)->space.neighbours(config.parameters, facts_)) {
    if (configs_.size() < before + kMostListed) add({(*source)->name, std::move(point)});
  }
  return configs_.size() > before;
}

std::vector<Search::Point> Candidates::points() const {
  std::vector<std::string> names;
  for (const Template& each : op_->templates()) {
    for (const Space::Axis& axis : each.space.axes()) names.push_back(axis.name);
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());

  std::vector<Search::Point> points;
  for (const Config& config : configs_) {
    Search::Point& point = points.emplace_back();
    point.push_back(
        static_cast<double>(op_->find_template(config.template_name) - op_->templates().data()));
    for (const std::string& name : names) {
      point.push_back(config.parameters.contains(name) ? config.at(name) : -1);
    }
  }
  return points;
}

}  // namespace tilewright::tuner
