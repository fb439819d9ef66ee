#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>

#include "cuda/cubin_cache.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace tilewright::cuda {
namespace {

KernelSource source(const std::string& value = "kAnswer", const std::string& target = "sm_80") {
  return {"hash",
          "#include \"answer.cuh\"\nextern \"C\" __global__ void k(int* p) { *p = " + value + "; }",
          {{"answer.cuh", "constexpr int kAnswer = 42;"}},
          target};
}

TEST(Compiler, MakesACubinWithNoGpuOrToolkit) {
  const Compiled compiled = compile(source());
  EXPECT_TRUE(compiled.cubin.starts_with("\177ELF"));
  EXPECT_GT(compiled.milliseconds, 0);
}

TEST(Compiler, RefusesWithItsLog) {
  EXPECT_REFUSAL(compile(source("kTypo")), "\"kTypo\" is undefined");
  EXPECT_REFUSAL(compile(source("1", "sm_1")), "could not compile for sm_1");
}

TEST(Compiler, TakesTheNearestTargetThatACardRuns) {
  const std::vector<int> of_12_8{75, 80, 86, 87, 89, 90, 100, 101, 120};
  for (const auto& [card, target] : {std::pair{"sm_90a", "sm_90a"},
                                     {"sm_87", "sm_87"},
                                     {"sm_103", "sm_100"},
                                     {"sm_121", "sm_120"},
                                     {"sm_110", "compute_100"},
                                     {"sm_130", "compute_120"}}) {
    EXPECT_EQ(nearest_target(card, of_12_8), target);
  }
  EXPECT_TRUE(compile(source("1", "sm_129")).cubin.starts_with("\177ELF"));
  EXPECT_NE(compile(source("1", "sm_200")).cubin.find(".entry k"), std::string::npos);
}

TEST(CubinCache, KeysOnAllThatShapesACubin) {
  KernelSource other_template = source();
  other_template.template_hash = "other";
  for (const KernelSource& other : {source("1"), source("kAnswer", "sm_89"), other_template}) {
    EXPECT_NE(CubinCache::key(other), CubinCache::key(source()));
  }
}

TEST(CubinCache, AnotherNvrtcsCubinIsAMiss) {
  const ScratchFolder folder;
  const CubinCache cache(folder.path());
  (void)cache.find_or_compile(source());
  const std::string name = CubinCache::key(source());
  EXPECT_TRUE(name.ends_with(nvrtc_version()));
  std::filesystem::rename(folder.path(name), folder.path(name.substr(0, name.find('-')) + "-11.8"));
  EXPECT_FALSE(cache.find(source()));
}

TEST(CubinCache, AHitKeepsTheCompilesLogAndTime) {
  const ScratchFolder folder;
  const CubinCache cache(folder.path("cubins"));
  EXPECT_FALSE(cache.find(source()));
  const Compiled first = cache.find_or_compile(source());
  const Compiled second = CubinCache(cache.folder()).find(source()).value();
  EXPECT_EQ(second.cubin, first.cubin);
  EXPECT_EQ(second.log, first.log);
  EXPECT_EQ(second.milliseconds, first.milliseconds);
}

TEST(CubinCache, ADamagedFileIsCompiledAgain) {
  const ScratchFolder folder;
  const CubinCache cache(folder.path());
  const std::string cubin = cache.find_or_compile(source()).cubin;
  const std::string name = CubinCache::key(source());
  const std::string whole = contents_of(folder.path(name));
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 1), flipped}) {
    folder.write(name, damaged);
    EXPECT_FALSE(cache.find(source()));
    EXPECT_EQ(cache.find_or_compile(source()).cubin, cubin);
    EXPECT_TRUE(cache.find(source()));
  }
}

TEST(CubinCache, PruningKeepsWhatWasUsedLastAndWhatIsNotItsOwn) {
  const ScratchFolder folder;
  const CubinCache cache(folder.path());
  KernelSource newer = source();
  newer.template_hash += "2";
  (void)cache.find_or_compile(source());
  (void)cache.find_or_compile(newer);
  const std::string notes = folder.write("notes", "mine");
  const std::array<timespec, 2> long_ago{};
  for (const KernelSource& each : {source(), newer}) {
    utimensat(AT_FDCWD, folder.path(CubinCache::key(each)).c_str(), long_ago.data(), 0);
  }
  (void)cache.find(source());
  EXPECT_EQ(
      cache.prune(std::filesystem::file_size(folder.path(CubinCache::key(source()))), false).files,
      1);
  EXPECT_TRUE(cache.find(source()));
  EXPECT_FALSE(cache.find(newer));
  EXPECT_EQ(cache.prune(0, false).files, 1);
  EXPECT_EQ(contents_of(notes), "mine");
}

TEST(CubinCache, WorksWhereItCannotWrite) {
  const ScratchFolder folder;
  const CubinCache cache(folder.write("a file", "") + "/cubins");
  EXPECT_FALSE(cache.find_or_compile(source()).cubin.empty());
}

}  // namespace
}  // namespace tilewright::cuda
