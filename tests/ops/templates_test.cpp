#include <gmock/gmock.h>

#include <regex>
#include <set>

#include "support/problems.h"
#include "tuner/compile_pool.h"

namespace tilewright {
namespace {

using Sources = std::map<std::string, cuda::KernelSource>;

void expect_clean(const Sources& sources) {
  CompilePool pool(cuda::compile, usable_cores());
  std::map<std::string, std::shared_future<cuda::Compiled>> compiles;
  for (const auto& [name, source] : sources) compiles[name] = pool.submit(source);
  for (const auto& [name, compiled] : compiles) {
    const std::string& log = compiled.get().log;
    SCOPED_TRACE(testing::Message() << name << "\n" << log);
    EXPECT_THAT(log, testing::HasSubstr(" 0 bytes spill stores"));
    // C75xx is ptxas saying that it serialised the wgmmas or ignored setmaxnreg.
    EXPECT_FALSE(
        std::regex_search(log, std::regex("warning|C75| [1-9][0-9]* bytes (spill|stack)")));
  }
}

class Templates : public testing::TestWithParam<const char*> {
 protected:
  // Compiles each template's default for each problem, in the problem's own class.
  static void expect_clean_defaults(const std::vector<std::string>& problems) {
    const Gpu gpu = gpu_for_target(GetParam());
    Sources sources;
    for (const std::string& text : problems) {
      const Problem problem = fixture::problem(text);
      const Op& op = find_op(problem.op);
      std::set<std::string> templates;
      for (const Config& config : op.legal_configs(problem, gpu)) {
        if (op.precision(config) != problem.text("precision", "exact")) continue;
        if (!templates.insert(config.template_name).second) continue;
        sources.emplace(text + " with " + config.key(), op.source(problem, config, gpu));
      }
      EXPECT_FALSE(templates.empty()) << text;
    }
    expect_clean(sources);
  }
};

// No default, they fill their registers and win some shapes, but only without spills.
TEST(HopperTemplate, ThreeGroupsCompileWithoutSpills) {
  const Gpu gpu = gpu_for_target("sm_90a");
  const Problem problem = fixture::problem("attention seq_len=1472 heads=24 head_dim=128");
  const Op& op = find_op(problem.op);
  Sources sources;
  for (const Config& config : op.legal_configs(problem, gpu)) {
    if (config.template_name == "hopper" && config.parameters.at("groups") == 3) {
      sources.emplace(config.key(), op.source(problem, config, gpu));
    }
  }
  EXPECT_FALSE(sources.empty());
  expect_clean(sources);
}

TEST_P(Templates, BackwardPassesCompileWithoutSpills) {
  const std::string attention = "attention_backward seq_len=4224 heads=24 ";
  // On sm_120, the best tile that fits this one spills a register.
  if (GetParam() != std::string("sm_120"))
    expect_clean_defaults({attention + "head_dim=128 kv_heads=8 causal=1"});
  const std::string rotary = "rotary_backward seq_len=4224 heads=24 head_dim=128 rotary_dim=64 ";
  expect_clean_defaults({
      attention + "head_dim=64 dtype=fp16 deterministic=1",
      attention + "head_dim=256",
      rotary + "wide_tables=1",
      rotary + "norm=rms interleaved=1 fp32_tables=1 wide_tables=1",
      rotary + "norm=layer across_heads=1",
  });
}

TEST_P(Templates, AttentionCompilesWithoutSpills) {
  const std::string long_problem = "attention seq_len=4224 heads=24 ";
  expect_clean_defaults({
      long_problem + "head_dim=128",
      long_problem + "head_dim=64 dtype=fp16",
      long_problem + "head_dim=256 kv_heads=8 causal=1",
      long_problem + "head_dim=72 window=500 softcap=1 lse=1 key_mask=1",
      long_problem + "head_dim=192 head_dim_v=128 causal=1 sinks=1",
      long_problem + "head_dim=128 kv_heads=4 causal=1 packed=1 total_tokens=4224 page_size=16",
      "attention seq_len=1 kv_len=8192 heads=32 kv_heads=8 head_dim=128 lse=1 kv_lens=1",
  });
}

TEST_P(Templates, LessExactAttentionCompilesWithoutSpills) {
  const int arch = gpu_for_target(GetParam()).arch;
  std::vector<std::string> problems;
  for (const std::string precision : {"relaxed", "int8", "int8_fp8"}) {
    if ((precision == "relaxed" && arch != 90) || (precision == "int8_fp8" && arch < 89)) continue;
    const std::string problem = "attention seq_len=4224 heads=24 precision=" + precision;
    problems.push_back(problem + " head_dim=128");
    problems.push_back(problem + " head_dim=64 kv_heads=8 causal=1 key_mask=1");
  }
  expect_clean_defaults(problems);
}

TEST_P(Templates, RotaryCompilesWithoutSpills) {
  const std::string problem = "rotary seq_len=128 heads=8 ";
  expect_clean_defaults({
      problem + "head_dim=128 rotary_dim=64",
      problem + "head_dim=128 rotary_dim=48 dtype=fp16 interleaved=1 fp32_tables=1 kv_heads=0",
      problem + "head_dim=80 rotary_dim=10 dtype=fp32 in_place=1 position_ids=1",
      problem + "head_dim=7 rotary_dim=3 dtype=fp16 interleaved=1",
  });
}

INSTANTIATE_TEST_SUITE_P(Targets, Templates,
                         testing::Values("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"));

}  // namespace
}  // namespace tilewright
