// Values at the ends of bf16's range. What `exact` gets right there, a class with bf16 weights
// must.
#include <fmt/core.h>

#include <cmath>
#include <set>

#include "gpu/rig.h"
#include "worker/attention/attention.h"

namespace tilewright {
namespace {

using attention::kK, attention::kLse, attention::kOut, attention::kQ, attention::kV;

// From the end, as packed tensors have no batch.
constexpr int kTokenAxis = -3;
constexpr int kHeadAxis = -2;

class Range : public GpuTest, public testing::WithParamInterface<std::string> {
 protected:
  // Every score starts at 0. It takes a config for each way of sharing out the tiles.
  void pose(const std::string& keys, int head_dim = 64) {
    problem = fixture::problem(
        fmt::format("attention head_dim={} precision={} {}", head_dim, GetParam(), keys));
    inputs = worker::attention_inputs(problem, drawn());
    inputs[kQ].zero_().select(-1, 0).fill_(std::sqrt(head_dim));
    inputs[kK].zero_();

    std::vector<Request> requests;
    std::set<std::string> schedules;
    for (const Config& config : attention::op().legal_configs(problem, gpu())) {
      std::string schedule = config.template_name;
      for (const auto& [name, value] : config.parameters) {
        if (name == "cut" || name == "cluster") schedule += fmt::format(" {}", value);
      }
      if (attention::op().precision(config) == GetParam() && schedules.insert(schedule).second) {
        requests.push_back({problem, config});
      }
    }
    candidates = load(requests);
  }

  void set_scores(int first_key, int end_key, double score) {
    inputs[kK].slice(kTokenAxis, first_key, end_key).select(-1, 0).fill_(score);
  }

  // Head by head, so that small ones count as much as large ones.
  void meet_reference() const {
    if (candidates.empty()) GTEST_SKIP() << "this GPU lacks the class";
    const worker::Tensors exact = worker::attention_reference(problem, inputs, {.fp64 = true});
    for (const Candidate& candidate : candidates) {
      SCOPED_TRACE(problem.key() + " with " + candidate.config.key());
      const worker::Tensors actual = attend(candidate, problem, inputs);
      const Tensor out = actual[kOut].to(Type::fp64);
      for (int head = 0; head < out.size(kHeadAxis); ++head) {
        const Tensor expected = exact[kOut].select(kHeadAxis, head);
        EXPECT_LT(worker::relative_error(out.select(kHeadAxis, head), expected), 0x1p-7) << head;
      }
      if (exact[kLse].defined()) {
        EXPECT_EQ(worker::compare(actual[kLse], exact[kLse], worker::kLseTolerance).mismatches, 0);
      }
    }
  }

  // Weights of 2^29 overflow the sums of some heads, before and after any cut, and not of others.
  void overflow_some_heads() {
    set_scores(256, 512, 20);
    inputs[kV].slice(kHeadAxis, 0, inputs[kV].size(kHeadAxis), 3).mul_(0x1p110);
  }

  // Enough that tiles are cut.
  [[nodiscard]] int heads() const { return gpu().sm_count + 1; }

  Problem problem;
  worker::Tensors inputs;
  Candidates candidates;
};

TEST_P(Range, TinyValues) {
  pose("heads=1 seq_len=130 kv_len=1024");
  inputs[kV].mul_(0x1p-118);
  meet_reference();
}

TEST_P(Range, HugeValuesUnderRisingScores) {
  for (const char* mask : {"", "causal=1"}) {
    pose(fmt::format("heads={} seq_len=500 kv_len=768 {}", heads(), mask));
    overflow_some_heads();
    meet_reference();
  }
}

TEST_P(Range, HugeValuesOfWideGroupedHeadsUnderAMask) {
  pose("batch=2 heads=4 kv_heads=2 seq_len=130 kv_len=768 key_mask=1", 128);
  overflow_some_heads();
  meet_reference();
}

TEST_P(Range, ANanIsRedoneOnlyOnce) {
  pose("heads=1 seq_len=130 kv_len=1024");
  if (candidates.empty()) GTEST_SKIP() << "this GPU lacks the class";
  inputs[kV].select(1, 700).fill_(NAN);
  for (const Candidate& candidate : candidates) {
    EXPECT_TRUE(attend(candidate, problem, inputs)[kOut].isnan().all());
  }
}

const auto kByName = [](const auto& test) { return test.param; };
INSTANTIATE_TEST_SUITE_P(Attention, Range, testing::Values("exact", "relaxed", "int8"), kByName);

// 8 bits lack these features, or their scores are too coarse.
using SixteenBitRange = Range;

TEST_P(SixteenBitRange, HugeValuesWithEachFeature) {
  for (const char* feature : {"causal=1 window=700", "kv_lens=1 lse=1",
                              "packed=1 total_tokens=200 total_kv_tokens=1000 lse=1"}) {
    pose(fmt::format("batch=2 heads=2 seq_len=130 kv_len=768 {}", feature));
    overflow_some_heads();
    meet_reference();
  }
}

TEST_P(SixteenBitRange, AFaintKeyWithAHugeValueCounts) {
  pose("heads=1 seq_len=130 kv_len=1024");
  set_scores(700, 701, -69);
  inputs[kV].select(1, 700).mul_(0x1p110);
  meet_reference();
}

// It weighs 2^35 under the first anchor, and then 2^-99 beside the spike.
TEST_P(SixteenBitRange, AFaintKeyWithAHugeValueOutlastsASpike) {
  pose("heads=1 seq_len=130 kv_len=1024");
  set_scores(400, 401, 24);
  set_scores(900, 901, 93);
  inputs[kV].mul_(0x1p-20).select(1, 400).mul_(0x1p105);
  meet_reference();
}

INSTANTIATE_TEST_SUITE_P(Attention, SixteenBitRange, testing::Values("exact", "relaxed"), kByName);

}  // namespace
}  // namespace tilewright
