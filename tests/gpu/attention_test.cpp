#include "worker/attention/attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "gpu/rig.h"
#include "ops/attention/precision.h"

namespace tilewright {
namespace {

using attention::kK, attention::kOut, attention::kQ, attention::kV;
using worker::InputKind, worker::Tensors;

using EveryTemplate = GpuTest;

// Other tests reach the templates through their class. On Hopper that must be all of them.
TEST_F(EveryTemplate, IsInSomeClassOnTheCardsThatItIsFor) {
  std::set<std::string> ran;
  for (const std::string_view precision : attention::names_of(attention::Precision{})) {
    ran.merge(names_of(defaults_of_templates(fixture::problem(
        fmt::format("attention seq_len=1 heads=1 head_dim=64 precision={}", precision)))));
  }
  ran.merge(names_of(
      defaults_of_templates(fixture::problem("attention seq_len=1 heads=1 head_dim=512"))));
  std::set<std::string> expected{"decode", "portable", "portable_8bit"};
  if (gpu().arch == 90) {
    for (const Template& each : attention::op().templates()) expected.insert(each.name);
  }
  EXPECT_EQ(ran, expected);
}

class EveryConfig : public GpuTest, public testing::WithParamInterface<const char*> {};

TEST_P(EveryConfig, MeetsTheReferenceAndRepeatsItsBits) {
  const Problem problem = fixture::problem(GetParam());
  const Tensors inputs = worker::attention_inputs(problem, drawn(InputKind::published));
  const Tensors reference = worker::attention_reference(problem, inputs);
  std::map<std::string, Tensor> outputs;
  for (const Candidate& candidate : every_config(problem)) {
    SCOPED_TRACE(candidate.config.key());
    const Tensors result = attend(candidate, problem, inputs);
    expect_attention(result, reference);
    EXPECT_TRUE(same_bits(attend(candidate, problem, inputs)[kOut], result[kOut]));

    // Where a tile runs, and whether it is cut, changes no bit.
    Config arithmetic = candidate.config;
    for (const char* name : {"cut", "persistent", "cluster"}) arithmetic.parameters.erase(name);
    EXPECT_TRUE(
        same_bits(outputs.emplace(arithmetic.key(), result[kOut]).first->second, result[kOut]));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Attention, EveryConfig,
    testing::Values("attention seq_len=1501 heads=24 head_dim=128",
                    "attention batch=3 seq_len=997 kv_len=611 heads=16 head_dim=64 dtype=fp16",
                    "attention batch=2 seq_len=777 heads=32 kv_heads=8 head_dim=128 causal=1",
                    "attention batch=5 seq_len=3 kv_len=2001 heads=32 kv_heads=8 head_dim=128",
                    "attention batch=4 seq_len=900 heads=16 kv_heads=8 head_dim=64 mask=additive"));

Problem random_problem(fixture::Dice& dice) {
  const int batch = dice.between(1, 6);
  const int kv_heads = dice.between(1, 4);
  const int seq_len = dice.one_in(3) ? dice.between(1, 16) : dice.between(17, 900);
  const int kv_len = dice.one_in(3) ? seq_len : dice.between(1, 1500);
  std::string text = fmt::format("attention batch={} seq_len={} kv_len={} kv_heads={}", batch,
                                 seq_len, kv_len, kv_heads);
  text += fmt::format(" heads={}", kv_heads * dice.among<int>({1, 1, 2, 3, 4, 7, 8, 24}));
  text += fmt::format(" head_dim={}", 8 * dice.between(1, 32));
  for (const char* flag :
       {" dtype=fp16", " softcap=1", " sinks=1", " lse=1", " key_mask=1", " kv_lens=1"}) {
    if (dice.one_in(4)) text += flag;
  }
  if (dice.one_in(4)) text += fmt::format(" head_dim_v={}", 8 * dice.between(1, 32));
  const bool is_causal = dice.one_in(2);
  const bool has_window = dice.one_in(4);
  if (is_causal) text += " causal=1";
  if (has_window) text += fmt::format(" window={}", dice.between(1, 400));
  if ((is_causal || has_window) && dice.one_in(3)) text += " top_left=1";
  if (dice.one_in(4)) text += fmt::format(" page_size={}", 16 << dice.between(0, 5));
  if (dice.one_in(4)) {
    text += fmt::format(" packed=1 total_tokens={}", dice.between(seq_len, batch * seq_len));
    text += fmt::format(" total_kv_tokens={}", dice.between(kv_len, batch * kv_len));
  }
  if (dice.one_in(3))
    text += dice.among<const char*>({" mask=bool", " mask=additive", " mask=fp32"});
  if (dice.one_in(4)) {
    text += dice.one_in(2) ? " block_mask=1" : " block_lists=1";
    for (const char* side : {"block_m", "block_n"}) {
      text += fmt::format(" {}={}", side, dice.among<int>({32, 64, 128, 128, 256}));
    }
  }
  return fixture::problem(text);
}

class Sweep : public GpuTest, public testing::WithParamInterface<int> {};

TEST_P(Sweep, RandomShapesStridesAndFlagsMeetTheReference) {
  constexpr int kProblems = 16;
  fixture::Dice dice(GetParam());
  std::vector<Request> requests;
  for (int i = 0; i < kProblems; ++i) {
    const Problem problem = random_problem(dice);
    std::map<std::string, std::vector<Config>> by_template;
    for (const Config& config : attention::op().legal_configs(problem, gpu())) {
      by_template[config.template_name].push_back(config);
    }
    for (const auto& [name, configs] : by_template)
      requests.push_back({problem, dice.among(configs)});
  }
  const Candidates candidates = load(requests);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const Problem& problem = requests[i].problem;
    SCOPED_TRACE(problem.key() + " with " + requests[i].config.key());
    Tensors inputs = worker::attention_inputs(problem, drawn(InputKind::normal, i));
    for (const auto slot : {kQ, kK, kV}) inputs[slot] = with_gaps(inputs[slot], dice);
    if (dice.one_in(2)) inputs.scalars[attention::kScale] = dice.between(1, 100) / 100.0;
    expect_attention(attend(candidates[i], problem, inputs),
                     worker::attention_reference(problem, inputs, {.fp64 = true}));
  }
}

INSTANTIATE_TEST_SUITE_P(Attention, Sweep, testing::Range(0, 8));

class HeadDim : public GpuTest, public testing::WithParamInterface<int> {};

TEST_P(HeadDim, DefaultsMeetTheReference) {
  const Problem problem = fixture::problem(
      fmt::format("attention seq_len=421 kv_len=555 heads=48 head_dim={}", GetParam()));
  expect_reference(every_template(problem), problem, worker::attention_inputs(problem, drawn()));
}

INSTANTIATE_TEST_SUITE_P(Attention, HeadDim, testing::Range(8, 257, 8));

using Accuracy = GpuTest;

TEST_F(Accuracy, IsFlashAttention2sOnEveryKindOfInput) {
  const Problem problem = fixture::problem("attention seq_len=4544 heads=24 head_dim=128");
  const std::vector<worker::Baseline> baselines = worker::attention_baselines(problem);
  const auto flash = std::ranges::find(baselines, "flash", &worker::Baseline::name);
  ASSERT_NE(flash, baselines.end());
  const Candidates candidates = every_template(problem);
  double worst = 0;
  for (const InputKind kind : worker::input_kinds(DType::bf16)) {
    const Tensors inputs = worker::attention_inputs(problem, drawn(kind));
    const Tensor exact = worker::attention_reference(problem, inputs, {.fp64 = true})[kOut];
    const double theirs = worker::relative_error(flash->bind(inputs)()[kOut], exact);
    for (const Candidate& candidate : candidates) {
      const double ours = worker::relative_error(attend(candidate, problem, inputs)[kOut], exact);
      EXPECT_LE(ours, 1.1 * theirs) << worker::kind_name(kind) << ", " << candidate.config.key();
      worst = std::max(worst, ours / theirs);
    }
  }
  fmt::print("largest error over FlashAttention-2's: {:.3f}\n", worst);
}

TEST_F(Accuracy, IsInsideThePublishedToleranceOnFortyDraws) {
  const Problem problem = fixture::problem("attention seq_len=4608 heads=24 head_dim=128");
  const Candidates candidates = every_template(problem);
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    expect_reference(candidates, problem,
                     worker::attention_inputs(problem, drawn(InputKind::published, seed)));
  }
}

}  // namespace
}  // namespace tilewright
