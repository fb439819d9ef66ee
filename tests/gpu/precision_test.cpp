// The classes that trade accuracy for speed, each held to the bounds that the worker sets it.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "gpu/rig.h"
#include "worker/attention/attention.h"
#include "worker/fixture.h"

namespace tilewright {
namespace {

using attention::kK, attention::kOut, attention::kQ, attention::kV;
using worker::InputKind, worker::Tensors;

class Precision : public GpuTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    if (own_configs(problem_with("seq_len=4096")).empty())
      GTEST_SKIP() << "this GPU lacks the class";
  }

  [[nodiscard]] static Problem problem_with(const std::string& keys) {
    return fixture::problem(
        fmt::format("attention heads=1 head_dim=64 precision={} {}", GetParam(), keys));
  }

  [[nodiscard]] std::vector<Config> own_configs(const Problem& asked) const {
    std::vector<Config> configs = attention::op().legal_configs(asked, gpu());
    std::erase_if(configs,
                  [](const Config& c) { return attention::op().precision(c) != GetParam(); });
    return configs;
  }

  // Draws normal inputs, for the test to change.
  void pose(const std::string& keys) {
    problem = problem_with(keys);
    inputs = worker::attention_inputs(problem, drawn());
    candidates = every_template(problem);
  }

  void for_each_output(const std::function<void(const Tensor&)>& check) const {
    for (const Candidate& candidate : candidates) {
      SCOPED_TRACE(problem.key() + " with " + candidate.config.key());
      check(attend(candidate, problem, inputs)[kOut]);
    }
  }

  // On the relative L1 error, with normal inputs.
  [[nodiscard]] double limit() const {
    const auto limits = worker::attention_harness().error_bound(problem, GetParam())->rel_l1;
    return limits.empty() ? 0x1p-8 : limits.at(InputKind::normal);
  }

  // The largest among the candidates. No row may be much worse than the limit.
  [[nodiscard]] double error() const {
    const Tensor exact = worker::attention_reference(problem, inputs)[kOut];
    double largest = 0;
    for_each_output([&](const Tensor& out) {
      largest = std::max(largest, worker::relative_error(out, exact, 1));
      const Tensor missed = fixture::sum_along(out.to(exact.type()).sub(exact).abs(), -1);
      EXPECT_TRUE(missed.le(fixture::sum_along(exact.abs(), -1).mul(4 * limit())).all());
    });
    return largest;
  }

  void meet_reference() const { EXPECT_LE(error(), limit()) << problem.key(); }

  Problem problem;
  Tensors inputs;
  Candidates candidates;
};

TEST_P(Precision, KeepsItsBoundOnEveryKindOfInput) {
  for (const char* keys : {"head_dim=128", "head_dim=64 dtype=fp16"}) {
    problem = problem_with(fmt::format("seq_len=4224 heads=2 {}", keys));
    if (own_configs(problem).empty()) continue;
    worker::ErrorBound bound = *worker::attention_harness().error_bound(problem, GetParam());
    if (is_emulated())
      bound.problem = problem_with(fmt::format("seq_len=256 kv_len=1100 heads=3 {}", keys));
    const worker::ErrorBoundFixture fixture(bound, device());
    candidates = every_template(problem);
    const Candidate exact =
        std::move(every_template(attention::op().more_exact(problem).back()).back());
    for (const auto& tried : fixture.cases()) {
      const double exact_error =
          worker::relative_error(attend(exact, bound.problem, tried.inputs)[kOut], tried.exact);
      for (const Candidate& candidate : candidates) {
        const Tensors outputs = attend(candidate, bound.problem, tried.inputs);
        EXPECT_EQ(fixture.objection(bound, tried, outputs), "") << candidate.config.key();
        const double ratio = worker::relative_error(outputs[kOut], tried.exact) / exact_error;
        if (bound.rel_l1.empty()) {
          EXPECT_LE(ratio, bound.factor) << worker::kind_name(tried.kind);
        }
        fmt::print("{} {} {}: relative L1 {:.4f}, L2 {:.2f} times exact's\n", keys,
                   candidate.config.template_name, worker::kind_name(tried.kind),
                   worker::relative_error(outputs[kOut], tried.exact, 1), ratio);
      }
    }
  }
}

// The emulator takes a few configs of each problem, on fewer heads.
TEST_P(Precision, ConfigsPassTheWorkersCheckAndRepeatTheirBits) {
  fixture::Dice dice(1);
  for (const char* keys : {"seq_len=421 kv_len=1301 head_dim=128", "seq_len=777 causal=1"}) {
    problem = problem_with(fmt::format("heads={} {}", is_emulated() ? 3 : 48, keys));
    const worker::Fixture fixture({"", problem}, device());
    const std::vector<Config> configs = own_configs(problem);
    std::vector<Request> requests;
    for (std::size_t i = 0; i < (is_emulated() ? 3 : configs.size()); ++i) {
      requests.push_back({problem, is_emulated() ? dice.among(configs) : configs[i]});
    }
    for (const Candidate& candidate : load(requests)) {
      const Tensors outputs = attend(candidate, problem, fixture.inputs());
      EXPECT_EQ(fixture.judge(outputs, GetParam()).message, "") << candidate.config.key();
      EXPECT_TRUE(same_bits(attend(candidate, problem, fixture.inputs())[kOut], outputs[kOut]));
    }
  }
}

TEST_P(Precision, RandomShapesStridesAndFlagsMeetTheReference) {
  fixture::Dice dice(2);
  std::vector<std::string> families;
  std::vector<Request> requests;
  for (int i = 0; i < (is_emulated() ? 8 : 64); ++i) {
    const int kv_heads = dice.between(1, 2);
    std::string keys =
        fmt::format("batch={} kv_heads={} heads={} head_dim={}", dice.between(1, 3), kv_heads,
                    kv_heads * dice.among<int>({1, 1, 2, 3}), dice.among<int>({64, 128}));
    if (GetParam() != "relaxed" && dice.one_in(3)) keys += " dtype=fp16";
    if (dice.one_in(3)) keys += " key_mask=1";
    if (dice.one_in(2)) keys += dice.one_in(3) ? " causal=1 top_left=1" : " causal=1";
    // A plan serves every size, also those for which the tuner would not try it.
    const Problem tuned = problem_with(keys + " seq_len=4096");
    requests.push_back({tuned, dice.among(own_configs(tuned))});
    families.push_back(keys);
  }
  Candidates loaded = load(requests);
  for (int i = 0; i < std::ssize(loaded); ++i) {
    candidates.clear();
    candidates.push_back(std::move(loaded[i]));
    problem = problem_with(fmt::format("{} seq_len={} kv_len={}", families[i], dice.between(1, 400),
                                       dice.between(1, dice.one_in(4) ? 100 : 900)));
    // The limit is on the mean error. The rows of a head share their values' rounding, so one
    // draw of a few heads misses that mean by several percent.
    const int draws = is_emulated() ? 1 : 32;
    double sum = 0;
    for (int draw = 0; draw < draws; ++draw) {
      inputs = worker::attention_inputs(problem, drawn(InputKind::normal, i * draws + draw));
      for (const auto slot : {kQ, kK, kV}) inputs[slot] = with_gaps(inputs[slot], dice);
      sum += error();
    }
    EXPECT_LE(sum / draws, limit()) << problem.key() << " with " << candidates[0].config.key();
  }
}

const auto kByName = [](const auto& test) { return test.param; };
INSTANTIATE_TEST_SUITE_P(Attention, Precision, testing::Values("relaxed", "int8", "int8_fp8"),
                         kByName);

// Kinds of fault that have hit users of other 8-bit kernels.
using EightBit = Precision;

TEST_P(EightBit, DataThatIsAllZero) {
  pose("seq_len=256");
  inputs[kV].select(-1, 5).zero_();
  const Tensors drawn = inputs;
  for (const auto slot : {kOut, kQ, kK, kV}) {
    inputs = drawn;
    if (slot != kOut) inputs[slot] = drawn[slot].mul(0);
    const Tensor mean = fixture::mean_along(inputs[kV].to(Type::fp32), 1);
    for_each_output([&](const Tensor& out) {
      EXPECT_TRUE(fixture::is_finite(out));
      EXPECT_FALSE((slot == kV ? out : out.select(-1, 5)).any());
      if (slot != kQ && slot != kK) return;
      EXPECT_LE(worker::relative_error(out, mean.expand(out.sizes()), 1),
                GetParam() == "int8" ? 0x1p-8 : 0.04);
    });
  }
}

TEST_P(EightBit, OutlyingChannelsInEveryKey) {
  pose(fmt::format("seq_len={} kv_len=4096 head_dim=128 dtype=fp16", is_emulated() ? 256 : 4096));
  inputs[kK].slice(-1, 3, 128, 32).add_(200);
  const Tensor keys = inputs[kK].clone();
  meet_reference();
  EXPECT_TRUE(same_bits(inputs[kK], keys));
}

TEST_P(EightBit, ALargeChannelOfTheQueriesIsSharedWithTheKeys) {
  pose("seq_len=256 kv_len=1024 head_dim=128 heads=2 kv_heads=1");
  const Tensor queries = inputs[kQ];
  for (const Tensor& large : {queries.select(-1, 7).add(90), queries.select(-1, 7).mul(90)}) {
    (inputs[kQ] = queries.clone()).select(-1, 7).copy_(large);
    const Tensor exact = worker::attention_reference(problem, inputs)[kOut];
    for_each_output([&](const Tensor& out) {
      const double error = worker::relative_error(out, exact, 1);
      fmt::print("{}: relative L1 {:.4f}\n", GetParam(), error);
      EXPECT_LE(error, GetParam() == "int8" ? 0.025 : 0.04);
    });
  }
}

TEST_P(EightBit, ANanQuerySparesTheOthers) {
  pose("seq_len=256");
  const Tensor exact = worker::attention_reference(problem, inputs)[kOut].slice(1, 1);
  inputs[kQ].select(1, 0).fill_(NAN);
  for_each_output([&](const Tensor& out) {
    EXPECT_LE(worker::relative_error(out.slice(1, 1), exact, 1), limit());
  });
}

TEST_P(EightBit, ServesMasksPackedBatchesAndTheLogSumExp) {
  for (const char* keys :
       {"batch=2 seq_len=300 kv_len=900 block_mask=1",
        "seq_len=200 kv_len=700 block_mask=1 block_m=64 block_n=64 causal=1",
        "seq_len=260 kv_len=700 block_lists=1",
        "batch=2 seq_len=130 kv_len=700 mask=bool key_mask=1",
        "seq_len=130 kv_len=701 mask=additive dtype=fp16",
        "batch=4 seq_len=150 kv_len=500 packed=1 total_tokens=310 total_kv_tokens=1400 causal=1"}) {
    pose(fmt::format("heads=4 kv_heads=2 lse=1 {}", keys));
    inputs[kK].add_(4);  // which the log-sum-exp must not lose
    meet_reference();
    const Tensor exact = worker::attention_reference(problem, inputs)[attention::kLse];
    for (const Candidate& candidate : candidates) {
      EXPECT_EQ(attention::op().precision(candidate.config), GetParam()) << keys;
      const Tensor lse = attend(candidate, problem, inputs)[attention::kLse];
      EXPECT_EQ(worker::compare(lse, exact, {.atol = 0.06}).mismatches, 0) << keys;
    }
  }
}

TEST_P(EightBit, KeysThatAMaskHidesFromAllChangeNoBit) {
  for (const char* keys : {"mask=bool", "mask=fp32", "block_mask=1"}) {
    pose(fmt::format("seq_len=130 kv_len=640 {}", keys));
    const bool is_by_key = !problem.flag("block_mask"),
               is_added = problem.text("mask", "") == "fp32";
    Tensor& mask = inputs[is_by_key ? attention::kMask : attention::kBlockMask];
    mask = torch::full({is_by_key ? 640 : 5}, is_added ? 0 : 1, mask.options());
    mask.slice(0, is_by_key ? 300 : 3).fill_(is_added ? -INFINITY : 0);
    meet_reference();
    Tensors dirty = inputs;
    for (const auto slot : {kK, kV})
      (dirty[slot] = inputs[slot].clone()).slice(1, is_by_key ? 300 : 384).fill_(1e20);
    for (const Candidate& candidate : candidates) {
      EXPECT_TRUE(
          attend(candidate, problem, dirty)[kOut].equal(attend(candidate, problem, inputs)[kOut]))
          << keys;
    }
  }
}

TEST_P(EightBit, ARowOfTheLeastBiasWeighsItsKeysEvenly) {
  pose("seq_len=130 kv_len=600 mask=additive");
  inputs[attention::kMask].zero_().select(2, 3).fill_(-0x1.fep127);
  inputs[attention::kMask].select(2, 4).fill_(-INFINITY);
  meet_reference();
}

TEST_P(EightBit, APackedSequenceIsBlindToItsNeighbours) {
  pose("batch=2 seq_len=100 kv_len=300 packed=1 total_tokens=200 total_kv_tokens=600");
  Tensors dirty = inputs;
  for (const auto slot : {kK, kV}) (dirty[slot] = inputs[slot].clone()).slice(0, 300).fill_(NAN);
  const Tensor exact = worker::attention_reference(problem, inputs)[kOut].narrow(0, 0, 100);
  for (const Candidate& candidate : candidates) {
    const Tensor out = attend(candidate, problem, dirty)[kOut].narrow(0, 0, 100);
    EXPECT_LE(worker::relative_error(out, exact, 1), limit()) << candidate.config.key();
  }
}

TEST_P(EightBit, AnOutlyingValueSparesTheRowsThatDoNotSeeIt) {
  pose("seq_len=512 causal=1");
  inputs[kV].select(1, 511).fill_(1e4);
  const Tensor exact = worker::attention_reference(problem, inputs)[kOut].narrow(1, 0, 511);
  for_each_output([&](const Tensor& out) {
    EXPECT_LE(worker::relative_error(out.narrow(1, 0, 511), exact, 1), 0.04);
  });
}

// The tail's weights round to 0 in FP8, but its share of the sum must stay.
TEST_P(EightBit, ALongTailBelowASinkStillCounts) {
  pose("seq_len=128 kv_len=16384");
  inputs[kQ].zero_().select(-1, 0).fill_(8);
  inputs[kK].zero_().select(1, 0).select(-1, 0).fill_(12);
  meet_reference();
}

TEST_P(EightBit, AnOutlyingKeySparesTheRowsThatDoNotSeeIt) {
  pose("seq_len=1024 causal=1");
  inputs[kK].select(1, 1020).fill_(1e4);
  const Tensor exact = worker::attention_reference(problem, inputs)[kOut].narrow(1, 0, 768);
  for_each_output([&](const Tensor& out) {
    EXPECT_LE(worker::relative_error(out.narrow(1, 0, 768), exact, 1), 0.04);
  });
}

TEST_P(EightBit, ASharedOffsetIsFoundAmongHoles) {
  pose("seq_len=128 kv_len=4096 key_mask=1 dtype=fp16");
  inputs[attention::kKeyMask].fill_(false).slice(1, 5, 4096, 16).fill_(true);
  inputs[attention::kKeyMask].select(1, 0).fill_(true);
  inputs[kK].add_(50);
  meet_reference();
}

// Centred values hide a drift in the mean, so half of the keys then weigh more and differ too.
TEST_P(EightBit, SumsDoNotDriftOnLongInputs) {
  const int keys = is_emulated() ? 32768 : 131072;
  pose(fmt::format("seq_len=128 kv_len={}", keys));
  inputs[kQ].zero_();
  inputs[kV] = worker::Random(0).uniform(inputs[kV].sizes(), 0.5, 1.5, inputs[kV].options());
  const auto expect_no_bias = [&] {
    const Tensor exact = worker::attention_reference(problem, inputs)[kOut];
    for_each_output([&](const Tensor& out) {
      EXPECT_EQ(worker::compare(out, exact, {.rtol = 0.01}).mismatches, 0);
    });
  };
  expect_no_bias();
  inputs[kQ].select(-1, 0).fill_(8);
  inputs[kK].zero_().select(-1, 0).slice(1, 0, keys, 2).fill_(12);
  inputs[kV].slice(1, 1, keys, 2).mul_(-1);
  expect_no_bias();
}

// No 8-bit kernel takes a window, so a more exact one serves it.
TEST_P(EightBit, WindowEdgeInMultiTokenDecode) {
  pose("seq_len=8 kv_len=1100 causal=1 window=1024");
  inputs[kQ].zero_();
  inputs[kV].zero_().select(1, 72).fill_(1);
  for_each_output([](const Tensor& out) {
    EXPECT_TRUE(out.narrow(1, 0, 4).eq(1.0 / 1024).all());
    EXPECT_FALSE(out.narrow(1, 4, 4).any());
  });
}

TEST_P(EightBit, PaddingChangesNoBitAndEmptyRowsAreZero) {
  pose("batch=2 seq_len=600 key_mask=1 causal=1");
  const Tensor& mask = inputs[attention::kKeyMask];
  mask[0].narrow(0, 0, 333).fill_(false);
  mask[1].fill_(false);
  meet_reference();
  Tensors dirty = inputs;
  const Tensor padding = mask.logical_not().view({2, 600, 1, 1});
  dirty[kK] = inputs[kK].clone().masked_fill_(padding, NAN);
  dirty[kV] = inputs[kV].clone().masked_fill_(padding, 1e30);
  for (const Candidate& candidate : candidates) {
    EXPECT_TRUE(
        attend(candidate, problem, dirty)[kOut].equal(attend(candidate, problem, inputs)[kOut]));
  }
}

TEST_P(EightBit, NoKeysAtAll) {
  pose("batch=2 seq_len=70");
  for (const auto slot : {kK, kV}) inputs[slot] = inputs[slot].narrow(1, 0, 0);
  for_each_output([](const Tensor& out) { EXPECT_TRUE(out.eq(0).all()); });
}

TEST_P(EightBit, ANanIsNotTurnedIntoANumber) {
  pose("seq_len=256");
  const Tensors clean = inputs;
  for (const auto slot : {kQ, kK, kV}) {
    inputs = clean;
    (inputs[slot] = clean[slot].clone())[0][77][0][9].fill_(NAN);
    for_each_output([](const Tensor& out) { EXPECT_TRUE(out[0][77][0][9].isnan().item<bool>()); });
  }
}

TEST_P(EightBit, MagnitudesDoNotMatter) {
  pose("seq_len=256");
  inputs[kQ].mul_(0x1p-90);
  inputs[kK].mul_(0x1p90);
  inputs[kV].mul_(0x1p100);
  meet_reference();
}

TEST_P(EightBit, ScratchIsASmallShareOfTheInputs) {
  for (const char* keys : {"batch=4 seq_len=65 kv_len=513 heads=8", "seq_len=4224 heads=2"}) {
    pose(fmt::format("{} causal=1", keys));
    const std::size_t bytes = inputs[kQ].nbytes() + inputs[kK].nbytes() + inputs[kV].nbytes();
    const Arguments arguments = worker::with_outputs(problem, inputs).arguments();
    for (const Candidate& candidate : candidates) {
      EXPECT_LE(candidate.plan->scratch_bytes(arguments), 0.7 * static_cast<double>(bytes));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Attention, EightBit, testing::Values("int8", "int8_fp8"), kByName);

}  // namespace
}  // namespace tilewright
