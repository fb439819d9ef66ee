#include "service/winner_snapshot.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ops/registry.h"
#include "runtime/gpu_names.h"

namespace tilewright::service {
namespace {

constexpr std::size_t kMaxGpuNameBytes = 256;

// They sort as the store's winners do, which settles ties as `query` does.
std::string subject_of(const Problem& problem, const Gpu& gpu) {
  return fmt::format("{}\n{}\n{:010} {:010}", problem.key(), gpu.name, gpu.arch, gpu.sm_count);
}

const Record* winner_of(const Standing* standing) {
  const bool has_one =
      standing != nullptr && !standing->records.empty() && standing->records.front().won;
  return has_one ? &standing->records.front() : nullptr;
}

bool is_shipped(const std::string& subject) {
  static const std::set<std::string> subjects = [] {
    std::set<std::string> all;
    for (const Record& record : shipped_winners().records()) {
      all.insert(subject_of(record.workload.problem, record.gpu));
    }
    return all;
  }();
  return subjects.contains(subject);
}

}  // namespace

void check_gpu_name(const std::string& name) {
  const auto is_control = [](unsigned char byte) { return byte < ' '; };
  if (name.size() <= kMaxGpuNameBytes && std::ranges::none_of(name, is_control)) return;
  throw Error(ErrorKind::usage, "a GPU's name has at most {} bytes, and no control character",
              kMaxGpuNameBytes);
}

bool is_among(const Gpu& gpu, const std::vector<Gpu>& gpus) {
  return std::ranges::any_of(gpus, [&](const Gpu& each) { return each.is_same_kind(gpu); });
}

std::string family_of(const Problem& problem) {
  return find_op(problem.op).keys().family(problem).key();
}

std::string kin_of(const Problem& problem) { return find_op(problem.op).kin(problem).key(); }

bool needs_tuning(const Answer& answer) {
  return answer.origin != Origin::exact || answer.stale.template_changed;
}

WinnerSnapshot::WinnerSnapshot(std::vector<Gpu> local, Toolchain toolchain)
    : local_(std::move(local)), toolchain_(std::move(toolchain)), catalog_(make_catalog()) {}

WinnerSnapshot::WinnerSnapshot(const WinnerSnapshot& earlier, std::vector<Standing> newer,
                               std::vector<Gpu> known)
    : local_(earlier.local_),
      known_(std::move(known)),
      toolchain_(earlier.toolchain_),
      families_(earlier.families_),
      size_(earlier.size_),
      catalog_(make_catalog()) {
  std::map<std::string, Family> changed;
  for (Standing& standing : newer) {
    const auto [family, is_first] = changed.try_emplace(kin_of(standing.problem));
    if (const auto old = families_.find(family->first); is_first && old != families_.end()) {
      family->second = *old->second;
    }
    auto& kept = family->second[subject_of(standing.problem, standing.gpu)];
    if (winner_of(kept.get()) != nullptr) --size_;
    kept = std::make_shared<const Standing>(std::move(standing));
    if (winner_of(kept.get()) != nullptr) ++size_;
  }
  for (auto& [key, family] : changed) {
    families_[key] = std::make_shared<const Family>(std::move(family));
  }
}

Catalog WinnerSnapshot::make_catalog() const {
  const auto own = [this](const Problem& problem) {
    std::vector<Record> records;
    if (const auto family = families_.find(kin_of(problem)); family != families_.end()) {
      for (const auto& [subject, standing] : *family->second) {
        records.insert(records.end(), standing->records.begin(), standing->records.end());
      }
    }
    return records;
  };
  return {own, &shipped_winners(), toolchain_};
}

Gpu WinnerSnapshot::default_gpu(const Problem* problem) const {
  if (!local_.empty()) return local_.front();
  if (problem != nullptr) {
    const std::vector<Gpu> tuned = catalog_.gpus_of_family(*problem);
    if (!tuned.empty()) return tuned.front();
  }
  return known_.empty() ? gpu_for_target("sm_80") : resolve_gpu(known_.front().name, known_);
}

Gpu WinnerSnapshot::resolve(const GpuName& named, const Problem* problem) const {
  check_gpu_name(named.name);
  Gpu gpu;
  if (named.name.empty()) {
    gpu = default_gpu(problem);
  } else {
    const std::scoped_lock lock(mutex_);
    if (!resolved_.contains(named.name)) resolved_[named.name] = resolve_gpu(named.name, known_);
    gpu = resolved_[named.name];
  }
  if (named.sm_count != 0) gpu.sm_count = named.sm_count;
  return gpu;
}

const Record* WinnerSnapshot::own_winner(const Problem& problem, const Gpu& gpu) const {
  return winner_of(own_standing(problem, gpu));
}

const Standing* WinnerSnapshot::own_standing(const Problem& problem, const Gpu& gpu) const {
  const auto family = families_.find(kin_of(problem));
  if (family == families_.end()) return nullptr;
  const auto found = family->second->find(subject_of(problem, gpu));
  return found == family->second->end() ? nullptr : found->second.get();
}

Answer WinnerSnapshot::query(const Problem& problem, const Gpu& gpu) const {
  // Nothing outranks an exact winner, so the thousands that a family may have need no ranking.
  const Record* own = own_winner(problem, gpu);
  if (own != nullptr && find_op(problem.op).is_legal(own->config, problem, gpu)) {
    const auto only_exact = [&](const Problem& each) {
      const Standing* standing = own_standing(each, gpu);
      return standing == nullptr ? std::vector<Record>{} : standing->records;
    };
    Answer answer = Catalog(only_exact, &shipped_winners(), toolchain_).query(problem, gpu);
    if (answer.origin == Origin::exact) return answer;
  }
  return catalog_.query(problem, gpu);
}

std::optional<Answer> WinnerSnapshot::tuned(const Problem& problem, const Gpu& gpu) const {
  if (own_winner(problem, gpu) == nullptr && !is_shipped(subject_of(problem, gpu))) {
    return std::nullopt;
  }
  try {
    Answer answer = query(problem, gpu);
    if (!needs_tuning(answer)) return answer;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
  }
  return std::nullopt;
}

}  // namespace tilewright::service
