#pragma once

#include <filesystem>
#include <optional>

namespace tilewright {

// The cores that this process may run on, or fewer if a cgroup's CPU quota pays for fewer.
int usable_cores();

// The least CPU quota of this process's cgroups and their ancestors, in cores, rounded up. `root`
// is where proc/ and sys/ lie.
std::optional<int> cgroup_cores(const std::filesystem::path& root = "/");

// Throws ErrorKind::usage unless `--jobs` may be this.
void check_jobs(int jobs);

}  // namespace tilewright
