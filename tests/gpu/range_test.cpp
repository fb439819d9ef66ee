// Values at the ends of bf16's range. What `exact` gets right there, a class with bf16 weights
// must.
#include <fmt/core.h>

#include <cmath>
#include <set>

#include "gpu/rig.h"
#include "worker/attention/attention.h"

namespace tilewright {
namespace {

using attention::kK, attention::kOut, attention::kQ, attention::kV;

class Range : public GpuTest, public testing::WithParamInterface<std::string> {
 protected:
  // Every score starts at 0. It takes a config for each way of sharing out the tiles.
  void pose(const std::string& keys) {
    problem =
        fixture::problem(fmt::format("attention head_dim=64 precision={} {}", GetParam(), keys));
    inputs = worker::attention_inputs(problem, drawn());
    inputs[kQ].zero_().select(-1, 0).fill_(8);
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
    inputs[kK].slice(1, first_key, end_key).select(-1, 0).fill_(score);
  }

  // Head by head, so that small ones count as much as large ones.
  void meet_reference() const {
    if (candidates.empty()) GTEST_SKIP() << "this GPU lacks the class";
    const at::Tensor exact = worker::attention_reference(problem, inputs, {.fp64 = true})[kOut];
    for (const Candidate& candidate : candidates) {
      const at::Tensor out = attend(candidate, problem, inputs)[kOut].to(at::kDouble);
      for (int head = 0; head < out.size(2); ++head) {
        EXPECT_LT(worker::relative_error(out.select(2, head), exact.select(2, head)), 0x1p-7)
            << "head " << head << " with " << candidate.config.key();
      }
    }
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

// Weights of 2^29 overflow the sums of some heads, before and after any cut, and not of the others.
TEST_P(Range, HugeValuesUnderRisingScores) {
  for (const char* mask : {"", "causal=1"}) {
    pose(fmt::format("heads={} seq_len=500 kv_len=768 {}", heads(), mask));
    set_scores(256, 512, 20);
    inputs[kV].slice(2, 0, heads(), 3).mul_(0x1p110);
    meet_reference();
  }
}

TEST_P(Range, ANanIsRedoneOnlyOnce) {
  pose("heads=1 seq_len=130 kv_len=1024");
  if (candidates.empty()) GTEST_SKIP() << "this GPU lacks the class";
  inputs[kV].select(1, 700).fill_(NAN);
  for (const Candidate& candidate : candidates) {
    EXPECT_TRUE(attend(candidate, problem, inputs)[kOut].isnan().all().item<bool>());
  }
}

const auto kByName = [](const auto& test) { return test.param; };
INSTANTIATE_TEST_SUITE_P(Attention, Range, testing::Values("exact", "relaxed", "int8"), kByName);

// 8-bit scores are too coarse for these.
using FaintKey = Range;

TEST_P(FaintKey, WithAHugeValueCounts) {
  pose("heads=1 seq_len=130 kv_len=1024");
  set_scores(700, 701, -69);
  inputs[kV].select(1, 700).mul_(0x1p110);
  meet_reference();
}

// It weighs 2^35 under the first anchor, and then 2^-99 beside the spike.
TEST_P(FaintKey, WithAHugeValueOutlastsASpike) {
  pose("heads=1 seq_len=130 kv_len=1024");
  set_scores(400, 401, 24);
  set_scores(900, 901, 93);
  inputs[kV].mul_(0x1p-20).select(1, 400).mul_(0x1p105);
  meet_reference();
}

INSTANTIATE_TEST_SUITE_P(Attention, FaintKey, testing::Values("exact", "relaxed"), kByName);

}  // namespace
}  // namespace tilewright
