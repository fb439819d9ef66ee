#include "formats/suite.h"

#include <gtest/gtest.h>

#include "support/records.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace tilewright {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<std::string>;

Workload flux_with(const Words& more) {
  Words words{"attention", "batch=1", "heads=24", "head_dim=128", "dtype=bfloat16"};
  words.insert(words.end(), more.begin(), more.end());
  return suite_from_words(words).workloads.at(0);
}

TEST(Suite, TheShippedOnesAreWhole) {
  std::map<std::string, std::size_t> sizes;
  for (const std::string& name : shipped_suite_names()) {
    const Suite suite = load_suite(name);
    EXPECT_THAT(suite.errors, testing::IsEmpty());
    sizes[name] = suite.workloads.size();
  }
  EXPECT_EQ(sizes, (decltype(sizes){{"common", 61},
                                    {"flux", 12},
                                    {"llm", 12},
                                    {"masks", 9},
                                    {"norms", 10},
                                    {"rotary", 24},
                                    {"serving", 17},
                                    {"sparse", 3},
                                    {"training", 28},
                                    {"video", 1}}));
  EXPECT_EQ(load_suite("video").workloads.at(0).conditions,
            (Conditions{Layout::fused_qkv, Load::sustained}));
}

// Readers of exported rows join on the name, whichever suite the problem was tuned in.
TEST(Suite, AShippedProblemHasOneNameAndANameOneProblem) {
  std::map<std::string, Problem> problems;
  for (const std::string& suite : shipped_suite_names()) {
    for (const auto& [name, problem, conditions] : load_suite(suite).workloads) {
      EXPECT_EQ(workload_of(problem, conditions).name, name);
      EXPECT_EQ(problems.emplace(name, problem).first->second, problem) << name;
    }
  }
}

TEST(Suite, ABadWorkloadCostsOnlyItself) {
  const Suite suite = parse_suite(R"({
    "workloads": [
      {"name": "a", "seq_len": 64},
      {"seq_len": -1},
      {"seq_lenn": 64},
      {"name": "a", "seq_len": 65},
      {"seq_len": 64.5},
      {"seq_len": [64]},
      {"seq_len": 1152, "causal": false}
    ],
    "defaults": {"op": "attention", "batch": 1, "heads": 24, "head_dim": 128, "dtype": "bf16"}
  })",
                                  "s.json");
  ASSERT_EQ(suite.workloads.size(), 2);
  EXPECT_EQ(suite.workloads[0], (Workload{"a", fixture::attention(64)}));
  EXPECT_EQ(suite.workloads[1].name, "flux_L128");
  EXPECT_THAT(suite.errors,
              ElementsAre(HasSubstr("s.json:4: seq_len"), HasSubstr("s.json:5: unknown key"),
                          "s.json:6: 'a' is already on line 3", HasSubstr("s.json:7: seq_len"),
                          HasSubstr("s.json:8: 'seq_len'")));
}

TEST(Suite, AWorkloadOverridesADefaultUnderAnySpelling) {
  const Suite suite = parse_suite(R"({
    "DEFAULTS": {"Op": "attention", "batch": 1, "heads": 8, "head_dim": 128, "dtype": "fp16"},
    "Workloads": [{"NAME": "a", "seq_len": 64, "num_heads": 24, "Dtype": "bf16"}]})",
                                  "s.json");
  EXPECT_THAT(suite.workloads, ElementsAre(Workload{"a", fixture::attention(64)}));
}

TEST(Suite, MayHavePassedThroughATable) {
  const Suite suite = parse_suite(R"({
    "defaults": {"op": "attention", "batch": 1, "heads": 24, "head_dim": 128, "dtype": "bf16"},
    "workloads": [{"name": "a", "seq_len": 64.0, "kv_heads": 8.0, "causal": 1.0, "seed": 3.0},
                  {"name": null, "seq_len": 1152, "kv_heads": null, "causal": NaN, "batch": null}]})",
                                  "s.json");
  EXPECT_THAT(
      suite.workloads,
      ElementsAre(
          Workload{"a", fixture::attention(64, {{"kv_heads", 8}, {"causal", 1}}), {.seed = 3}},
          Workload{"flux_L128", fixture::attention(1152)}));
  EXPECT_EQ(flux_with({"seq_len=640.00"}).problem, fixture::attention(640));
}

TEST(Suite, RefusesWhatIsNoSuite) {
  EXPECT_REFUSAL(parse_suite("{\n\"default\": {}}", "s.json"), "s.json:2: unknown key 'default'");
  EXPECT_REFUSAL(suite_from_words(Words{"rotary", "video"}), "'rotary' is a suite");
  EXPECT_REFUSAL(parse_suite("{\n\"workloads\": [\n{},\n]}", "s.json"), "s.json:4: not valid JSON");
  EXPECT_REFUSAL(parse_suite(R"({"workload": []})", "s.json"), "did you mean 'workloads'");
  EXPECT_REFUSAL(parse_suite(R"({"workloads": []})", "s.json"), "one workload or more");
  EXPECT_REFUSAL(parse_suite(R"({"workloads": [1]})", "s.json"), "must be an object");
  EXPECT_REFUSAL(load_suite("flx"), "did you mean 'flux'");
  EXPECT_REFUSAL(load_suite("absent.json"), "No such file");
  const ScratchFolder folder;
  EXPECT_REFUSAL(load_suite(folder.path()), "is a folder");
  EXPECT_REFUSAL(load_suite(folder.write("big", std::string(2 * kMaxSuiteBytes, ' '))), "at most");
}

TEST(Words, TakeThePublishedNameOrSpellTheProblemOut) {
  EXPECT_EQ(flux_with({"seq_len=4224"}).name, "cuda_attn_L128_bfloat16");
  EXPECT_EQ(flux_with({"seq_len=4224", "load=sustained"}).name,
            "attention,batch=1,dtype=bf16,head_dim=128,heads=24,seq_len=4224,load=sustained");
  EXPECT_EQ(flux_with({"seq_len=9", "name=mine", "seed=3"}),
            (Workload{"mine", fixture::attention(9), {.seed = 3}}));
  EXPECT_EQ(suite_from_words(Words{"rotary"}).workloads.size(), 24);
}

TEST(Words, ADtypeHasItsUsualNames) {
  for (const char* name : {"f16", "FP16", "half", "torch.float16", "torch.half"}) {
    EXPECT_EQ(fixture::attention(8, {{"dtype", name}}).text("dtype"), "fp16") << name;
  }
  EXPECT_REFUSAL(fixture::attention(8, {{"dtype", "f32"}}), "use one of bf16, fp16");
}

TEST(Words, MistakesAreNamed) {
  EXPECT_REFUSAL(flux_with({"seq_len=1", "batch_size=1"}), "did you mean 'batch'");
  EXPECT_REFUSAL(flux_with({"4224"}), "'4224' is not of the form key=value");
  EXPECT_REFUSAL(flux_with({"seq_len=1", "batch=2"}), "'batch' is given twice");
  EXPECT_REFUSAL(flux_with({"seq_len=1", "seed=-1"}), "seed must be");
  EXPECT_REFUSAL(suite_from_words(Words{"flux", "batch=2"}), "'flux' is a suite");
  EXPECT_REFUSAL(suite_from_words(Words{"atention", "batch=2"}), "did you mean 'attention'");
  EXPECT_REFUSAL(suite_from_words(Words{"attention"}), "batch");
}

}  // namespace
}  // namespace tilewright
