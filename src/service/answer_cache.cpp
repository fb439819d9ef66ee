#include "service/answer_cache.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "runtime/machine.h"

namespace tilewright::service {
namespace {

constexpr std::size_t kRecentBytes = 12 << 20;
constexpr std::size_t kReplyOverheadBytes = 600;
constexpr std::size_t kWantedEntryBytes = 1500;
constexpr std::size_t kMissesBeforeRenewal = 20'000;

// Without what no answer shows.
Record slim(Record record) {
  if (!record.samples_ms.empty()) record.samples_ms = std::vector{record.median_ms()};
  record.message.clear();
  record.accuracy.reset();
  record.environment = {record.environment.toolchain, "", "", ""};
  return record;
}

}  // namespace

AnswerCache::AnswerCache(const Settings& settings, std::vector<Gpu> local, Toolchain toolchain)
    : store_(settings.database, Store::Access::read, settings.timeout),
      feed_(settings.database, settings.timeout),
      winners_(std::make_shared<WinnerSnapshot>(std::move(local), std::move(toolchain))) {
  refresh();
}

std::shared_ptr<const WinnerSnapshot> AnswerCache::winners() const {
  const std::scoped_lock lock(mutex_);
  return winners_;
}

void AnswerCache::refresh() {
  const std::scoped_lock lock(refresh_mutex_);
  const std::int64_t revision = feed_.revision();
  if (revision == revision_) return;
  feed_.new_standings([&](Standing standing) {
    try {
      std::ignore = kin_of(standing.problem);
      for (Record& record : standing.records) record = slim(std::move(record));
      arrived_.push_back(std::move(standing));
    } catch (const Error& error) {
      logger().debug("a winner cannot be served: {}", error.what());
    }
  });
  std::vector<Gpu> known = known_gpus(store_, shipped_winners());
  if (!arrived_.empty() || known != winners()->known_gpus()) publish(std::move(known));
  revision_ = revision;
}

void AnswerCache::publish(std::vector<Gpu> known) {
  std::set<std::string> changed;
  for (const Standing& standing : arrived_) changed.insert(kin_of(standing.problem));
  const std::shared_ptr<const WinnerSnapshot> earlier = winners();
  const bool names_have_changed = known != earlier->known_gpus();
  auto next =
      std::make_shared<WinnerSnapshot>(*earlier, std::exchange(arrived_, {}), std::move(known));

  const auto is_outdated = [&](const Replies::value_type& entry) {
    return names_have_changed ||
           std::ranges::any_of(entry.second->families,
                               [&](const std::string& family) { return changed.contains(family); });
  };
  const std::scoped_lock lock(mutex_);
  winners_ = std::move(next);
  std::erase_if(recent_, is_outdated);
  std::erase_if(older_, is_outdated);
}

std::shared_ptr<const AnswerCache::Reply> AnswerCache::find(const std::string& request) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = recent_.find(request); found != recent_.end()) return found->second;
  const auto node = older_.extract(request);
  if (!node) return nullptr;
  keep(request, node.mapped());
  return node.mapped();
}

void AnswerCache::insert(const std::string& request, std::shared_ptr<const Reply> reply,
                         const WinnerSnapshot& source) {
  const std::scoped_lock lock(mutex_);
  if (&source == winners_.get()) keep(request, std::move(reply));
}

void AnswerCache::keep(const std::string& request, std::shared_ptr<const Reply> reply) {
  if (recent_bytes_ > kRecentBytes) {
    older_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_bytes_ += request.size() + reply->json.size() + kReplyOverheadBytes;
  if (reply->wanted) recent_bytes_ += kWantedEntryBytes;
  recent_[request] = std::move(reply);
}

void AnswerCache::count_miss() {
  std::shared_ptr<const WinnerSnapshot> earlier;  // released after the lock
  const std::scoped_lock lock(mutex_);
  if (++misses_ % kMissesBeforeRenewal != 0) return;
  earlier = winners_;
  winners_ =
      std::make_shared<WinnerSnapshot>(*earlier, std::vector<Standing>{}, earlier->known_gpus());
}

}  // namespace tilewright::service
