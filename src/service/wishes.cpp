#include "service/wishes.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "runtime/problem_text.h"
#include "store/feed.h"

namespace tilewright::service {
namespace {

constexpr std::size_t kMostNoted = 256;  // between two saves
constexpr std::size_t kMostHopeless = 4096;

std::string kind_of(const Gpu& gpu) {
  return fmt::format("{} {} {}\n", gpu.name, gpu.arch, gpu.sm_count);
}

}  // namespace

void Wishes::note(const Problem& problem, const Gpu& gpu) {
  const std::string family = family_of(problem);
  const std::scoped_lock lock(mutex_);
  if (noted_count_ == kMostNoted) return;
  std::vector<Problem>& problems =
      noted_.try_emplace(kind_of(gpu), Noted{gpu}).first->second.by_family[family];
  if (problems.size() == kMostOfAFamily || std::ranges::count(problems, problem) != 0) return;
  problems.push_back(problem);
  ++noted_count_;
}

void Wishes::save(const Winners& winners) {
  std::unique_lock lock(mutex_);
  const std::map<std::string, Noted> noted = std::exchange(noted_, {});
  noted_count_ = 0;
  lock.unlock();
  for (const auto& [kind, each] : noted) {
    std::vector<Problem> problems;
    for (const auto& [family, some] : each.by_family) {
      problems.insert(problems.end(), some.begin(), some.end());
    }
    add(problems, each.gpu, winners);
  }
}

std::size_t Wishes::add(const std::vector<Problem>& problems, const Gpu& gpu,
                        const Winners& winners) {
  const std::scoped_lock lock(adding_mutex_);
  std::map<std::string, std::set<std::string>> waiting;
  for (const Problem& problem : list(gpu)) waiting[family_of(problem)].insert(problem.key());
  std::vector<Problem> fresh;
  for (const Problem& problem : problems) {
    std::set<std::string>& family = waiting[family_of(problem)];
    const std::string key = problem.key();
    if (family.size() >= kMostOfAFamily || is_hopeless(key, gpu) || winners.tuned(problem, gpu)) {
      continue;
    }
    if (family.insert(key).second) fresh.push_back(problem);
  }
  if (fresh.empty()) return 0;
  Store(settings_.database, Store::Access::write, settings_.patience).add_wanted(fresh, gpu);
  recount();
  return fresh.size();
}

std::vector<Problem> Wishes::list(const Gpu& gpu) const {
  std::vector<Problem> problems;
  const Store store(settings_.database, Store::Access::read, settings_.patience);
  for (const std::string& key : store.wanted(gpu)) {
    try {
      problems.push_back(parse_problem(key));
    } catch (const Error& error) {
      logger().debug("leaving out the wanted problem '{}': {}", key, error.what());
    }
  }
  return problems;
}

void Wishes::strike_tuned(const Winners& winners) {
  Feed feed(settings_.database, settings_.patience);
  for (const Gpu& gpu : feed.wanting_gpus()) {
    std::vector<std::string> keys;
    for (const Problem& problem : list(gpu)) {
      if (winners.tuned(problem, gpu)) keys.push_back(problem.key());
    }
    feed.remove_wanted(keys, gpu);
  }
  recount();
}

void Wishes::recount() { size_ = Feed(settings_.database, settings_.patience).wanted_count(); }

std::vector<Problem> Wishes::claim(const Gpu& gpu, std::size_t most) {
  std::vector<Problem> wanted = list(gpu);
  std::vector<Problem> claimed;
  const std::scoped_lock lock(mutex_);
  for (Problem& problem : wanted) {
    if (claimed.size() == most) break;
    if (claimed_.insert(kind_of(gpu) + problem.key()).second) claimed.push_back(std::move(problem));
  }
  return claimed;
}

void Wishes::release(const std::vector<Problem>& problems, const Gpu& gpu) {
  const std::scoped_lock lock(mutex_);
  for (const Problem& problem : problems) claimed_.erase(kind_of(gpu) + problem.key());
}

void Wishes::close(const std::string& problem_key, const Gpu& gpu, bool has_winner) {
  if (!has_winner) {
    const std::scoped_lock lock(mutex_);
    if (hopeless_.size() == kMostHopeless) hopeless_.clear();
    hopeless_.insert(kind_of(gpu) + problem_key);
  }
  Feed(settings_.database, settings_.patience).remove_wanted({problem_key}, gpu);
  recount();
}

bool Wishes::is_hopeless(const std::string& problem_key, const Gpu& gpu) {
  const std::scoped_lock lock(mutex_);
  return hopeless_.contains(kind_of(gpu) + problem_key);
}

}  // namespace tilewright::service
