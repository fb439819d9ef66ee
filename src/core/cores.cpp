#include "core/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <thread>

#include "core/error.h"

namespace tilewright {
namespace {

namespace fs = std::filesystem;

constexpr int kMostJobs = 1024;

// Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. They write "max" and -1
// for no quota.
std::optional<int> quota_of(const fs::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>((quota + period - 1) / period);
}

}  // namespace

std::optional<int> cgroup_cores(const fs::path& root) {
  std::optional<int> least;
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is ID:CONTROLLERS:PATH, and version 2's names no controller.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool has_cpu = (',' + controllers + ',').find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !has_cpu) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (has_cpu ? "cpu" : "");
    // The walk ends at the mount, which in a container is the container's own group.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto cores = quota_of(mount / group))
        least = std::min(*cores, least.value_or(*cores));
      if (group.empty()) break;
    }
  }
  return least;
}

int usable_cores() {
  // hardware_concurrency() ignores the share of a machine that a scheduler such as Slurm grants.
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(std::min(cores, cgroup_cores().value_or(cores)), 1, kMostJobs);
}

void check_jobs(int jobs) {
  if (jobs >= 1 && jobs <= kMostJobs) return;
  throw Error(ErrorKind::usage, "--jobs takes 1 to {}, not {}", kMostJobs, jobs);
}

}  // namespace tilewright
