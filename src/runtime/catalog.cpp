#include "runtime/catalog.h"

#include <algorithm>
#include <compare>
#include <span>
#include <utility>

#include "core/log.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

// Lower is better, member by member. A changed template may rank configs anew, so it outweighs
// distance. Another NVRTC or driver seldom does, and most shipped winners have one.
struct Rank {
  Origin origin;
  bool is_other_arch;
  bool template_changed;
  double distance;
  bool is_stale;
  bool is_shipped;

  auto operator<=>(const Rank&) const = default;
};

Origin origin_of(const Record& winner, const Problem& problem, const Gpu& gpu) {
  if (!winner.gpu.is_same_kind(gpu)) return Origin::other_gpu;
  return winner.workload.problem == problem ? Origin::exact : Origin::nearest;
}

// Nearness reads a config's parameters, which an old or imported one may lack or have at any value.
// Unlike Op::adapt, this asks nothing of legality, and so is cheap enough for every winner.
std::optional<Config> on_todays_grid(const Op& op, Config config) {
  const Template* current = op.find_template(config.template_name);
  if (current == nullptr) return std::nullopt;
  for (const Space::Axis& axis : current->space.axes()) {
    const auto given = config.parameters.try_emplace(axis.name, axis.values.front()).first;
    if (std::ranges::count(axis.values, given->second) == 0) return std::nullopt;
  }
  return config;
}

// Whether the cost model expects a winner to lose here to the default. A prefill's winner is legal
// for a decode, but would leave most of the GPU idle. Where the two have met, the race is believed,
// and only a clear change from that problem to this one counts.
bool loses_to(const Config& usual, const Config& config, const Record& winner,
              const Problem& problem, const Gpu& gpu) {
  constexpr double kModelsError = 1.04;
  const Op& op = find_op(problem.op);
  const auto ratio = [&](const Problem& of, const Gpu& on) {
    return op.cost(of, config, on) / op.cost(of, usual, on);
  };
  const Problem& tuned = winner.workload.problem;
  const bool have_met = op.is_legal(usual, tuned, winner.gpu);
  return ratio(problem, gpu) >
         (have_met ? kModelsError * std::max(1.0, ratio(tuned, winner.gpu)) : 1);
}

// A query must answer, so a store that fails under it costs only a warning.
std::vector<Record> stored_winners(const Store* store, const Problem& problem) {
  try {
    if (store == nullptr) return {};
    std::vector<Record> records = store->kin_winners(problem);
    std::ranges::move(store->kin_failures(problem), std::back_inserter(records));
    return records;
  } catch (const Error& error) {
    logger().warn("answering without the store: {}", error.what());
  }
  return {};
}

}  // namespace

bool is_among(const Config& config, const Rejected& rejected) {
  return !rejected.empty() &&
         (rejected.contains(config.template_name) || rejected.contains(config.key()));
}

Catalog::Catalog(const Store* store, const ShippedWinners* shipped, Toolchain toolchain)
    : Catalog([store](const Problem& problem) { return stored_winners(store, problem); }, shipped,
              std::move(toolchain)) {}

Catalog::Catalog(WinnerSource own, const ShippedWinners* shipped, Toolchain toolchain)
    : own_(std::move(own)), shipped_(shipped), toolchain_(std::move(toolchain)) {}

Answer Catalog::query(const Problem& problem, const Gpu& gpu, const Rejected& rejected) const {
  std::vector<Answer> answers = best_answers(problem, gpu, 1, rejected);
  if (!answers.empty()) return std::move(answers.front());
  return {.config = default_config(problem, gpu, rejected)};
}

Config Catalog::default_config(const Problem& problem, const Gpu& gpu,
                               const Rejected& rejected) const {
  const Op& op = find_op(problem.op);
  const std::shared_ptr<const Family> family = family_of(problem);
  Config usual = op.default_config(problem, gpu);
  if (!family->bars(usual, problem, gpu) && !is_among(usual, rejected)) return usual;
  std::vector<Config> configs = op.legal_configs(problem, gpu);
  std::erase_if(configs, [&](const Config& config) { return is_among(config, rejected); });
  if (configs.empty()) {
    throw Error(ErrorKind::device,
                "no kernel for {} passes its check on the {}; please send us what `tilewright "
                "doctor --json` prints",
                problem.key(), gpu.name);
  }
  for (Config& config : configs) {
    if (!family->bars(config, problem, gpu)) return std::move(config);
  }
  logger().warn("every config for {} has failed a check on the {}; tune it again with --force",
                problem.key(), gpu.name);
  return configs.front();
}

// A failure at this problem counts until a newer pass. One at other sizes counts only against a
// guess, and only while the template is the one that failed.
bool Catalog::Family::bars(const Config& config, const Problem& problem, const Gpu& gpu,
                           const Record* exact) const {
  return std::ranges::any_of(failures, [&](const Record& failure) {
    if (failure.config != config || !failure.gpu.is_same_kind(gpu)) return false;
    if (failure.workload.problem != problem) {
      return exact == nullptr && !staleness(failure, {}).template_changed;
    }
    return exact == nullptr || failure.timestamp >= exact->timestamp;
  });
}

std::vector<Config> Catalog::hints(const Problem& problem, const Gpu& gpu,
                                   std::size_t count) const {
  std::vector<Config> configs;
  for (Answer& answer : best_answers(problem, gpu, count, {})) {
    configs.push_back(std::move(answer.config));
  }
  return configs;
}

std::vector<Gpu> Catalog::gpus_of_family(const Problem& problem) const {
  std::vector<Gpu> gpus;
  const std::shared_ptr<const Family> family = family_of(problem);
  for (const Winner& winner : family->winners) add_kind(gpus, winner.record.gpu);
  for (auto first = gpus.begin(); first != gpus.end(); ++first) {
    for (Gpu& later : std::span(first, gpus.end())) {
      if (later.name == first->name && later.sm_count > first->sm_count) std::swap(later, *first);
    }
  }
  return gpus;
}

std::vector<Catalog::Tuned> Catalog::tuned_in_family(const Problem& problem) const {
  const Keys& keys = find_op(problem.op).keys();
  std::vector<Problem> families = find_op(problem.op).more_exact(problem);
  families.push_back(problem);
  for (Problem& each : families) each = keys.family(each);
  std::vector<Tuned> tuned;
  const std::shared_ptr<const Family> family = family_of(problem);
  for (const Winner& winner : family->winners) {
    const Problem& its = winner.record.workload.problem;
    if (std::ranges::count(families, keys.family(its)) != 0)
      tuned.push_back({its, winner.record.gpu});
  }
  return tuned;
}

std::string Catalog::fingerprint(const Problem& problem) const {
  const std::shared_ptr<const Family> family = family_of(problem);
  std::string all;
  for (const Winner& winner : family->winners) {
    all +=
        fmt::format("{} {} {} {}\n", winner.record.gpu.name, winner.record.workload.problem.key(),
                    winner.record.config.key(), winner.stale.template_changed);
  }
  for (const Record& failure : family->failures) all += failure.config.key() + '\n';
  return all;
}

void Catalog::reload() {
  const std::scoped_lock lock(mutex_);
  families_.clear();
}

std::shared_ptr<const Catalog::Family> Catalog::family_of(const Problem& problem) const {
  const Op& op = find_op(problem.op);
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const Family>& cached = families_[op.kin(problem).key()];
  if (cached) return cached;

  std::vector<Problem> classes = op.more_exact(problem);
  classes.insert(classes.begin(), problem);
  auto family = std::make_shared<Family>();
  for (const Problem& each : classes) {
    for (const Record& record : own_(each)) {
      if (record.status == Status::ok) {
        family->winners.push_back({record, staleness(record, toolchain_), false});
      } else {
        family->failures.push_back(record);
      }
    }
    if (shipped_ == nullptr) continue;
    for (const Record& record : shipped_->kin_of(each)) {
      if (family->bars(record.config, record.workload.problem, record.gpu, &record)) continue;
      family->winners.push_back({record, staleness(record, toolchain_), true});
    }
  }
  cached = std::move(family);
  return cached;
}

std::vector<Answer> Catalog::best_answers(const Problem& problem, const Gpu& gpu, std::size_t count,
                                          const Rejected& rejected) const {
  const Op& op = find_op(problem.op);
  const std::shared_ptr<const Family> family = family_of(problem);
  std::vector<std::pair<Rank, const Winner*>> ranked;
  for (const Winner& winner : family->winners) {
    const Record& record = winner.record;
    const std::optional<Config> config = on_todays_grid(op, record.config);
    if (!config) continue;
    const Rank rank{.origin = origin_of(record, problem, gpu),
                    .is_other_arch = record.gpu.arch != gpu.arch,
                    .template_changed = winner.stale.template_changed,
                    .distance = op.distance(problem, record.workload.problem, *config, gpu),
                    .is_stale = winner.stale.any(),
                    .is_shipped = winner.is_shipped};
    ranked.emplace_back(rank, &winner);
  }
  std::ranges::stable_sort(ranked, [](const auto& a, const auto& b) { return a.first < b.first; });

  // Legality is the costly part, so it is asked only of the best.
  std::optional<Config> usual;
  std::vector<Answer> answers;
  for (const auto& [rank, winner] : ranked) {
    if (answers.size() == count) break;
    std::optional<Config> config = op.adapt(winner->record.config, problem, gpu);
    if (!config || std::ranges::count(answers, *config, &Answer::config) != 0) continue;
    const Record* exact = rank.origin == Origin::exact ? &winner->record : nullptr;
    if (family->bars(*config, problem, gpu, exact) || is_among(*config, rejected)) continue;
    // A search loses nothing by a poor hint.
    if (count == 1 && exact == nullptr && op.has_cost_model()) {
      if (!usual) usual = op.default_config(problem, gpu);
      if (loses_to(*usual, *config, winner->record, problem, gpu)) continue;
    }
    answers.push_back(
        {rank.origin, std::move(*config), winner->stale, winner->record, winner->is_shipped});
  }
  return answers;
}

}  // namespace tilewright
