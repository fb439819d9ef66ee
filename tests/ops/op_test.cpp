#include <gmock/gmock.h>

#include <set>

#include "ops/attention/attention.h"
#include "support/problems.h"
#include "support/refusal.h"

namespace tilewright {
namespace {

Problem attention_with(const std::string& keys) {
  return fixture::problem("attention seq_len=1000 heads=8 head_dim=64 " + keys);
}

TEST(Keys, SpellAProblemOneWay) {
  const Problem typed = find_op("Attention")
                            .parse({{"BATCH", "1"},
                                    {"seqlen", 1000},
                                    {"kv_len", "1000"},
                                    {"num_heads", 8},
                                    {"head_dim", 64},
                                    {"dtype", "BFloat16"},
                                    {"causal", "True"},
                                    {"lse", "false"},
                                    {"precision", "exact"}});
  EXPECT_EQ(typed.key(), "attention batch=1 causal=1 dtype=bf16 head_dim=64 heads=8 seq_len=1000");
  EXPECT_EQ(attention::op().keys().family(typed).key(),
            "attention causal=1 dtype=bf16 head_dim=64 heads=8");
}

TEST(Keys, LeaveOutAFlagThatAnotherKeyImplies) {
  EXPECT_EQ(attention_with("page_size=16 kv_lens=1"), attention_with("page_size=16"));
  EXPECT_NE(attention_with("kv_lens=1"), attention_with(""));
}

TEST(Op, CountsCausalWorkWhereQueriesOutnumberKeys) {
  const auto share_seen = [](const std::string& keys) {
    return attention::op().work(attention_with("kv_len=500 " + keys)).operations /
           attention::op().work(attention_with("kv_len=500")).operations;
  };
  EXPECT_DOUBLE_EQ(share_seen("causal=1"), 0.25);
  EXPECT_DOUBLE_EQ(share_seen("causal=1 top_left=1"), 0.75);
}

TEST(Keys, NameWhatIsWrong) {
  EXPECT_REFUSAL(attention_with("softcap=50"), "softcap is a flag");
  EXPECT_REFUSAL(
      fixture::problem("rotary batch=1073741824 seq_len=4 heads=1 head_dim=2 rotary_dim=1"),
      "tokens; the limit");
  for (const auto& [keys, message] : std::vector<std::pair<std::string, std::string>>{
           {"seq_ln=3", "did you mean 'seq_len'"},
           {"seqlen=3", "seq_len is given twice"},
           {"batch=-1", "batch must be a whole number from 1"},
           {"batch=1.5", "not '1.5'"},
           {"batch=99999999999999999999", "batch must be"},
           {"batch=1000000", "tokens times heads"},
           {"kv_len=1000000000 batch=100", "k would take"},
           {"dtype=fp32", "unsupported dtype 'fp32'"},
           {"head_dim=68", "multiple of 8"},
           {"head_dim=584", "head_dim must be"},
           {"head_dim=576", "head_dim_v must be at most 512"},
           {"head_dim=72 fp8_cache=1", "multiple of 16"},
           {"kv_heads=3", "multiple of kv_heads (3)"},
           {"page_size=-1", "page_size must be"},
           {"top_left=1", "needs causal=1"},
           {"packed=1", "total_tokens must be"},
           {"total_tokens=5", "need packed=1"}}) {
    EXPECT_REFUSAL(attention_with(keys), message);
  }
  EXPECT_REFUSAL(fixture::problem("attention seq_len=1 heads=1"), "needs the key head_dim");
  EXPECT_REFUSAL(fixture::problem("rotary seq_len=1 heads=1 head_dim=64 rotary_dim=64"),
                 "counts pairs");
  EXPECT_REFUSAL(find_op("atention"), "did you mean 'attention'");
}

TEST(Op, ServesNarrowAndWideHeadsOnEveryCard) {
  for (const char* target : {"sm_80", "sm_89", "sm_90a", "sm_120"}) {
    const Gpu gpu = gpu_for_target(target);
    for (const int head_dim : {8, 40, 64, 72, 128, 136, 192, 200, 256}) {
      const std::string keys = fmt::format("head_dim={} heads=32 kv_heads=2", head_dim);
      EXPECT_EQ(attention::op().default_config(attention_with(keys), gpu).template_name,
                gpu.arch == 90 ? "hopper" : "portable");
      EXPECT_EQ(attention::op()
                    .default_config(attention_with(keys + " seq_len=1 kv_len=9000"), gpu)
                    .template_name,
                "decode");
    }
  }
  EXPECT_REFUSAL(attention::op().default_config(attention_with(""), {"T4", 75, 40, 65536}),
                 "sm_80");
}

std::set<std::string_view> classes_serving(const std::string& keys, const char* target) {
  const Op& op = attention::op();
  const Problem problem = attention_with("seq_len=4224 heads=24 head_dim=128 " + keys);
  const Gpu gpu = gpu_for_target(target);
  std::set<std::string_view> classes;
  for (const Config& config : op.legal_configs(problem, gpu)) classes.insert(op.precision(config));
  return classes;
}

TEST(Op, AClassAdmitsOnlyKernelsThatAreAsExactAndCanServeIt) {
  using testing::ElementsAre;
  EXPECT_THAT(classes_serving("", "sm_90a"), ElementsAre("exact"));
  EXPECT_THAT(classes_serving("precision=relaxed", "sm_90a"), ElementsAre("exact", "relaxed"));
  EXPECT_THAT(classes_serving("precision=relaxed dtype=fp16", "sm_90a"), ElementsAre("exact"));
  EXPECT_THAT(classes_serving("precision=int8", "sm_89"), ElementsAre("exact", "int8"));
  EXPECT_THAT(classes_serving("precision=int8_fp8", "sm_80"), ElementsAre("exact", "int8"));
  EXPECT_THAT(classes_serving("precision=INT8_FP8 causal=1 key_mask=1 kv_heads=8", "sm_120"),
              ElementsAre("exact", "int8", "int8_fp8"));
  for (const std::string keys :
       {"head_dim=96", "window=9", "softcap=1", "sinks=1", "page_size=16"}) {
    EXPECT_THAT(classes_serving("precision=int8_fp8 " + keys, "sm_90a"),
                ElementsAre("exact", "relaxed"));
  }
  EXPECT_THAT(classes_serving("precision=int8_fp8 seq_len=16 kv_len=9000 kv_heads=2", "sm_90a"),
              ElementsAre("exact"));
}

TEST(Op, MoreExactClassesComeClosestFirst) {
  EXPECT_EQ(attention::op().more_exact(attention_with("precision=int8")),
            (std::vector{attention_with("precision=relaxed"), attention_with("")}));
  EXPECT_TRUE(attention::op().more_exact(attention_with("")).empty());
}

TEST(Op, OneCubinServesEveryLengthAndSchedule) {
  const Op& op = attention::op();
  const Gpu gpu = gpu_for_target("sm_90a");
  const Problem problem = attention_with("heads=24 head_dim=128");
  const Config config = op.default_config(problem, gpu);
  Config uncut = config;
  uncut.parameters.at("cut") = 0;
  EXPECT_EQ(
      op.source(problem, config, gpu).text,
      op.source(attention_with("batch=3 seq_len=37810 heads=56 head_dim=128"), uncut, gpu).text);
}

TEST(Op, AdaptsAnOlderConfigOnlyIfItIsLegal) {
  const Op& op = attention::op();
  const Problem problem = attention_with("heads=24");
  const Config old{"hopper", {{"keys", 96}, {"dropped", 7}}};
  const Config adapted = op.adapt(old, problem, gpu_for_target("sm_90a")).value();
  EXPECT_EQ(adapted.at("keys"), 96);
  EXPECT_FALSE(adapted.parameters.contains("dropped"));
  EXPECT_FALSE(op.adapt(old, problem, gpu_for_target("sm_89")));
  EXPECT_REFUSAL(op.source(problem, old, gpu_for_target("sm_90a")), "is not legal");
}

TEST(Op, NearnessCountsHowFullTheLastWaveIs) {
  const Op& op = attention::op();
  const Gpu gpu = gpu_for_target("sm_90a");
  const auto flux = [](int tokens) {
    return attention_with(fmt::format("heads=24 head_dim=128 seq_len={}", tokens));
  };
  const Config cut =
      op.adapt({"hopper", {{"groups", 2}, {"keys", 128}, {"cut", 1}}}, flux(1536), gpu).value();
  Config whole = cut;
  whole.parameters.at("cut") = 0;
  EXPECT_EQ(op.distance(flux(1408), flux(1408), whole, gpu), 0);
  EXPECT_LT(op.distance(flux(1420), flux(1536), cut, gpu),
            op.distance(flux(1420), flux(1408), whole, gpu));
  EXPECT_GT(op.distance(flux(1416), flux(1408), whole, gpu),
            10 * op.distance(flux(1400), flux(1408), whole, gpu));
}

}  // namespace
}  // namespace tilewright
