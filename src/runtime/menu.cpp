#include "runtime/menu.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/hash.h"
#include "core/log.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

// Raise it when the choice or the cost model changes: that voids the menus which are kept.
constexpr int kVersion = 1;

// About the cost model's own error.
constexpr double kCloseEnough = 1.04;

std::string key_of(const Problem& family, const Catalog& catalog, const Gpu& gpu) {
  std::string all =
      fmt::format("menu {}\n{}\n{} {} {} {}\n{}", kVersion, family.key(), gpu.name, gpu.arch,
                  gpu.sm_count, gpu.shared_bytes, catalog.fingerprint(family));
  for (const Template& each : find_op(family.op).templates()) all += each.hash;
  return content_hash(all);
}

}  // namespace

Menu::Menu(const SizeReader& sizes, const Catalog& catalog, const Gpu& gpu,
           const cuda::CubinCache& cache)
    : key_(key_of(sizes.smallest_problem(), catalog, gpu)) {
  if (const std::optional<std::string> kept = cache.find_note(key_)) {
    for (const nlohmann::json& entry : nlohmann::json::parse(*kept)) {
      entries_.push_back({problem_of_key(entry.at(0).get<std::string>()),
                          {entry.at(1), entry.at(2).get<Parameters>()}});
    }
    // A space's constraints are no part of its hash, and may have changed.
    const auto is_legal = [&](const Entry& entry) {
      return find_op(entry.problem.op).is_legal(entry.config, entry.problem, gpu);
    };
    if (std::ranges::all_of(entries_, is_legal)) return;
    entries_.clear();
  }
  choose(sizes, catalog, gpu);
  auto made = nlohmann::json::array();
  for (const auto& [problem, config] : entries_)
    made.push_back({problem.key(), config.template_name, config.parameters});
  cache.keep_note(key_, made.dump());
}

void Menu::choose(const SizeReader& sizes, const Catalog& catalog, const Gpu& gpu) {
  const Problem family = sizes.smallest_problem();
  const Op& op = find_op(family.op);
  const auto consider = [&](const CallSizes& these, bool is_tuned) {
    try {
      const Problem problem = op.parse(sizes.problem(these).values);
      Config config = catalog.query(problem, gpu).config;
      if (has(config)) return;
      const std::optional<Config> present = is_tuned ? std::nullopt : best(problem, gpu);
      if (present &&
          op.cost(problem, *present, gpu) <= kCloseEnough * op.cost(problem, config, gpu))
        return;
      entries_.push_back({problem, std::move(config)});
    } catch (const Error& error) {
      logger().debug("no call of {} will have some typical sizes: {}", family.key(), error.what());
    }
  };
  for (const auto& [problem, on] : catalog.tuned_in_family(family)) {
    consider(sizes.of_problem(problem), on.is_same_kind(gpu));
  }
  for (const CallSizes& typical : sizes.typical()) consider(typical, false);
}

bool Menu::has(const Config& config) const {
  return std::ranges::count(entries_, config, &Entry::config) != 0;
}

std::optional<Config> Menu::best(const Problem& problem, const Gpu& gpu,
                                 const Rejected& rejected) const {
  const Op& op = find_op(problem.op);
  std::optional<Config> found;
  if (!op.has_cost_model()) return found;
  for (const auto& [tried_on, config] : entries_) {
    if (is_among(config, rejected) || !op.is_legal(config, problem, gpu)) continue;
    if (!found || op.cost(problem, config, gpu) < op.cost(problem, *found, gpu)) found = config;
  }
  return found;
}

}  // namespace tilewright
