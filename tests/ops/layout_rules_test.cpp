// What keeps kernel_templates/ and the spaces open to new features.
#include <gmock/gmock.h>

#include <regex>
#include <set>

#include "ops/attention/options.h"
#include "ops/attention/templates.h"
#include "support/problems.h"

namespace tilewright {

EmbeddedFiles kernel_files();

namespace {

using testing::HasSubstr, testing::Not;

TEST(KernelFiles, OfCommonKnowNoOp) {
  for (const EmbeddedFile& file : kernel_files()) {
    if (!file.path.starts_with("common/")) continue;
    for (const Op* op : all_ops())
      EXPECT_THAT(std::string(file.text), Not(HasSubstr(op->name()))) << file.path;
  }
}

TEST(KernelFiles, ReadInjectedConstantsOnlyInAConfig) {
  for (const EmbeddedFile& file : kernel_files()) {
    if (file.path.ends_with("/config.cuh") || file.path.starts_with("check/")) continue;
    EXPECT_THAT(std::string(file.text), Not(HasSubstr("TW_"))) << file.path;
  }
}

TEST(KernelFiles, HaveInlinePtxOnlyInItsFolder) {
  for (const EmbeddedFile& file : kernel_files()) {
    if (file.path.starts_with("common/ptx/")) continue;
    EXPECT_FALSE(std::regex_search(std::string(file.text), std::regex(R"(\basm\b)"))) << file.path;
  }
}

std::set<std::string> templates_for(const std::string& keys) {
  const Problem problem = fixture::problem("attention seq_len=4096 heads=8 head_dim=128 " + keys);
  std::set<std::string> names;
  for (const Config& config : attention::op().legal_configs(problem, gpu_for_target("sm_90a"))) {
    names.insert(config.template_name);
  }
  return names;
}

TEST(Spaces, ServeOnlyTheOptionsThatTheyList) {
  const std::set<std::string> sixteen_bit{"hopper", "hopper_relaxed", "portable"};
  for (const std::string keys :
       {"sinks=1", "softcap=1", "window=9", "kv_lens=1", "page_size=16", "head_dim_v=64"}) {
    EXPECT_EQ(templates_for(keys + " precision=int8_fp8"), sixteen_bit) << keys;
  }
  for (const std::string keys :
       {"causal=1 top_left=1 key_mask=1", "lse=1 mask=bool", "packed=1 total_tokens=4096",
        "block_mask=1 block_m=64", "density=1"}) {
    EXPECT_THAT(templates_for(keys + " precision=int8"),
                testing::IsSupersetOf({"hopper_8bit", "portable_8bit"}))
        << keys;
  }
}

TEST(Spaces, GiveAForeignConfigTheLeastExactClassThatItMayHave) {
  using attention::kept_by, attention::Precision;
  EXPECT_EQ(kept_by({"hopper", {}}), Precision::exact);
  EXPECT_EQ(kept_by({"hopper_8bit", {{"fp8", 0}}}), Precision::int8);
  EXPECT_EQ(kept_by({"hopper_8bit", {{"fp8", -1}}}), Precision::int8_fp8);
  EXPECT_EQ(kept_by({"hopper_8bit", {}}), Precision::int8_fp8);
  EXPECT_EQ(kept_by({"hopper_fp8_kv", {}}), Precision::int8_fp8);
}

TEST(Options, FitTheirBitsAndTheKernelsParameters) {
  EXPECT_LE(attention::all_options().size(), 31);
  EXPECT_LE(attention::variant_files().size() - 1, kernel::AllVariantArguments::kMostBuiltIn);
}

}  // namespace
}  // namespace tilewright
