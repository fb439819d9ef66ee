#include "core/cores.h"

#include <gtest/gtest.h>

#include "support/scratch_folder.h"

namespace tilewright {
namespace {

class Cgroups : public testing::Test {
 protected:
  void write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories(std::filesystem::path(root.path(name)).parent_path());
    root.write(name, text);
  }

  ScratchFolder root;
};

TEST_F(Cgroups, TheLeastQuotaOfAGroupAndItsAncestorsCounts) {
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), 3);
  write("sys/fs/cgroup/pod/job/cpu.max", "10000 100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), 1);
}

TEST_F(Cgroups, AContainerOfVersionOneHasItsQuotaAtTheMount) {
  write("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/abc\n0::/\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(cgroup_cores(root.path()), 4);
}

}  // namespace
}  // namespace tilewright
