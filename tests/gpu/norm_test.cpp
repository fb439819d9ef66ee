#include <fmt/core.h>

#include "gpu/rig.h"
#include "worker/rotary/rotary.h"

namespace tilewright {
namespace {

using namespace rotary;  // NOLINT(google-build-using-namespace): for the slots
using worker::Tensors;

class FusedNorm : public GpuTest {
 protected:
  // The order of a sum moves few values. A rounding in the wrong place would move a quarter.
  static void expect_eager(const Candidate& candidate, const Problem& problem,
                           const Tensors& inputs) {
    SCOPED_TRACE(problem.key() + " with " + candidate.config.key());
    const Tensors eager = worker::rotary_reference(problem, inputs);
    const Tensors ours = worker::with_outputs(problem, inputs);
    worker::launch(*candidate.plan, ours);
    for (const auto& [slot, name, tolerance, most_l1] : worker::rotary_harness().outputs(problem)) {
      EXPECT_TRUE(worker::compare(ours[slot], eager[slot], tolerance).ok()) << name;
      if (ours[slot].type() == Type::fp32) continue;
      EXPECT_LE(ours[slot].ne(eager[slot]).sum().item<std::int64_t>(), 4 + ours[slot].numel() / 50)
          << name;
    }
  }

  static void vary(Tensors& inputs, fixture::Dice& dice) {
    inputs.scalars[kEps] = dice.among<double>({1e-6, 0.5});
    inputs.scalars[kWeightOffset] = dice.between(0, 1);
    for (const Slot slot : {kQ, kK, kCos, kSin, kDQOut, kDKOut}) {
      if (inputs[slot].defined()) inputs[slot] = with_gaps(inputs[slot], dice);
    }
    for (const Slot slot : {kQNorm, kKNorm, kQBias, kKBias}) {
      if (inputs[slot].defined() && dice.one_in(2))
        inputs[slot] = dice.one_in(2) ? Tensor() : inputs[slot].to(Type::fp32);
    }
  }

  static Problem random_problem(fixture::Dice& dice) {
    const int unit = dice.among<int>({1, 2, 4, 8, 8, 8});
    const int pairs = dice.one_in(4) ? 0 : unit * dice.between(1, 9);
    const int rest =
        pairs > 0 && dice.one_in(2) ? 0 : unit * dice.between(3, dice.one_in(4) ? 300 : 9);
    std::string text = fmt::format("rotary rotary_dim={} head_dim={}", pairs, 2 * pairs + rest);
    text += fmt::format(" batch={}", dice.between(1, 3));
    text += fmt::format(" seq_len={}", dice.between(1, 20));
    text += fmt::format(" heads={}", dice.between(1, 9));
    text += fmt::format(" kv_heads={}", dice.between(0, 4));
    text += dice.among<std::string>({" dtype=bf16", " dtype=fp16", " dtype=fp32"});
    text += dice.among<std::string>({" norm=rms", " norm=rms", " norm=layer"});
    for (const char* flag : {" in_place=1", " across_heads=1", " rounds_twice=1"}) {
      if (dice.one_in(3)) text += flag;
    }
    if (pairs == 0) return fixture::problem(text);
    for (const char* flag : {" fp32_tables=1", " interleaved=1", " position_ids=1"}) {
      if (dice.one_in(3)) text += flag;
    }
    return fixture::problem(text +
                            dice.among<std::string>({"", " wide_tables=1", " complex_tables=1"}));
  }
};

TEST_F(FusedNorm, EveryConfigRoundsAsEagerDoes) {
  for (const char* keys :
       {"heads=7 kv_heads=3 interleaved=1 fp32_tables=1", "heads=40 across_heads=1 norm=layer"}) {
    const Problem problem = fixture::problem(
        fmt::format("rotary batch=2 seq_len=333 head_dim=128 rotary_dim=64 norm=rms {}", keys));
    const Tensors inputs = worker::rotary_inputs(problem, drawn());
    for (const Candidate& candidate : every_config(problem))
      expect_eager(candidate, problem, inputs);
  }
}

TEST_F(FusedNorm, RandomShapesStridesFlagsAndWeightsRoundAsEagerDoes) {
  fixture::Dice dice(0);
  std::vector<Request> requests;
  for (int i = 0; i < (is_emulated() ? 30 : 150); ++i) {
    const Problem problem = random_problem(dice);
    requests.push_back({problem, dice.among(op().legal_configs(problem, gpu()))});
  }
  const Candidates candidates = load(requests);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    Tensors inputs = worker::rotary_inputs(requests[i].problem, drawn());
    vary(inputs, dice);
    expect_eager(candidates[i], requests[i].problem, inputs);
  }
}

TEST_F(FusedNorm, GradientsMeetTheReferenceAndRepeatTheirBits) {
  fixture::Dice dice(1);
  std::vector<Request> requests;
  for (int i = 0; i < (is_emulated() ? 24 : 100); ++i) {
    Values values = random_problem(dice).values;
    for (const char* key : {"in_place", "rounds_twice"}) values.erase(key);
    if (i % 4 == 0 && values.at("rotary_dim") != Value(0)) {
      for (const char* key : {"norm", "across_heads"}) values.erase(key);
    }
    if (i % 4 == 1) values["seq_len"] = is_emulated() ? 70 : 3000;  // a CTA then takes many turns
    const Problem problem = backward_op().parse(values);
    requests.push_back({problem, dice.among(backward_op().legal_configs(problem, gpu()))});
  }
  const Candidates candidates = load(requests);
  const worker::Harness& harness = worker::rotary_backward_harness();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const Problem& problem = requests[i].problem;
    SCOPED_TRACE(problem.key() + " with " + requests[i].config.key());
    Tensors inputs = harness.inputs(problem, drawn());
    vary(inputs, dice);
    const Tensors expected = harness.reference(problem, inputs, false);
    const Tensors first = worker::with_outputs(problem, inputs);
    const Tensors second = worker::with_outputs(problem, inputs);
    run(candidates[i], first);
    run(candidates[i], second);
    for (const auto& [slot, name, tolerance, most_l1] : harness.outputs(problem)) {
      EXPECT_TRUE(worker::compare(first[slot], expected[slot], tolerance).ok()) << name;
      EXPECT_TRUE(same_bits(first[slot], second[slot])) << name;
    }
  }
}

TEST_F(FusedNorm, KeysAndValuesReachTheirSlotsOfACache) {
  fixture::Dice dice(2);
  std::vector<Request> requests;
  for (int i = 0; i < (is_emulated() ? 16 : 60); ++i) {
    Values values = random_problem(dice).values;
    values.erase("in_place");
    for (const char* key : {"norm", "across_heads", "rounds_twice"}) {
      if (i % 2 == 0) values.erase(key);
    }
    values["kv_heads"] = dice.between(1, 3);
    values.merge(
        Values{{"append", 1}, {"fp8_cache", i / 2 % 2}, {"head_dim_v", 8 * dice.between(0, 5)}});
    const Problem problem = op().parse(values);
    requests.push_back({problem, dice.among(op().legal_configs(problem, gpu()))});
  }
  const Candidates candidates = load(requests);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    expect_eager(candidates[i], requests[i].problem,
                 worker::rotary_inputs(requests[i].problem, drawn()));
  }
}

TEST_F(FusedNorm, ALatentCachesValuesAreWiderThanItsKeys) {
  const Problem problem = fixture::problem(
      "rotary seq_len=5 heads=4 kv_heads=1 head_dim=64 rotary_dim=32 append=1 head_dim_v=512");
  expect_eager(load({{problem, op().default_config(problem, gpu())}})[0], problem,
               worker::rotary_inputs(problem, drawn()));
}

TEST_F(FusedNorm, ASlotOutsideTheCacheIsSkipped) {
  const Problem problem =
      fixture::problem("rotary seq_len=5 heads=1 head_dim=16 rotary_dim=0 append=1 head_dim_v=16");
  Tensors call = worker::with_outputs(problem, worker::rotary_inputs(problem, drawn()));
  const Tensor pool = torch::full({3, 5, 1, 32}, 0, call[kK].options());
  call[kKCache] = pool.narrow(0, 1, 1).narrow(3, 0, 16);
  call[kVCache] = pool.narrow(0, 1, 1).narrow(3, 16, 16);
  call[kSlots] =
      torch::int32_tensor({-1, 5, 3, 0, INT32_MIN}, device()).to(Type::int64).view({1, 5});
  call[kSlots].narrow(1, 3, 1).fill_(0x1p32);
  run(load({{problem, op().default_config(problem, gpu())}})[0], call);
  EXPECT_TRUE(pool[1][3].equal(torch::cat({call[kK][0][2], call[kV][0][2]}, -1)));
  pool[1][3].zero_();
  EXPECT_FALSE(pool.any());
}

TEST_F(FusedNorm, TheWidestRowHasAKernel) {
  for (const char* keys : {"head_dim=32768 dtype=fp32", "head_dim=32767"}) {
    const Problem problem = fixture::problem(
        fmt::format("rotary seq_len=1 heads=1 kv_heads=0 rotary_dim=0 norm=rms {}", keys));
    expect_eager(load({{problem, op().default_config(problem, gpu())}})[0], problem,
                 worker::rotary_inputs(problem, drawn()));
  }
}

}  // namespace
}  // namespace tilewright
