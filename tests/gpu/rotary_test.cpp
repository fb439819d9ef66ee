#include "worker/rotary/rotary.h"

#include <fmt/core.h>

#include "gpu/rig.h"

namespace tilewright {
namespace {

using rotary::kCos, rotary::kK, rotary::kQ, rotary::kQOut, rotary::kSin;
using worker::Tensors;

class Rotary : public GpuTest {
 protected:
  static Tensors turn(const Candidate& candidate, const Problem& problem, const Tensors& inputs) {
    Tensors tensors = worker::with_outputs(problem, inputs);
    worker::launch(*candidate.plan, tensors);
    return tensors;
  }

  static void expect_eager(const Candidate& candidate, const Problem& problem,
                           const Tensors& inputs) {
    const Tensors eager = worker::rotary_reference(problem, inputs);
    const Tensors ours = turn(candidate, problem, inputs);
    for (const worker::Output& output : worker::rotary_harness().outputs(problem)) {
      EXPECT_TRUE(same_bits(ours[output.slot], eager[output.slot]))
          << output.name << " of " << problem.key() << " with " << candidate.config.key();
    }
  }
};

TEST_F(Rotary, EveryConfigIsBitEqualToEager) {
  for (const char* dtype : {"bf16", "fp16", "fp32"}) {
    const Problem problem = fixture::problem(fmt::format(
        "rotary batch=2 seq_len=333 heads=7 head_dim=128 rotary_dim=64 dtype={}", dtype));
    const Tensors inputs = worker::rotary_inputs(problem, drawn());
    for (const Candidate& candidate : every_config(problem))
      expect_eager(candidate, problem, inputs);
  }
}

TEST_F(Rotary, RandomShapesStridesAndFlagsAreBitEqualToEager) {
  fixture::Dice dice(0);
  std::vector<Request> requests;
  for (int i = 0; i < (is_emulated() ? 40 : 200); ++i) {
    const int unit = dice.among<int>({1, 2, 4, 8, 8, 8});
    const int pairs = unit * dice.between(1, 9);
    std::string text = fmt::format("rotary rotary_dim={} head_dim={}", pairs,
                                   2 * pairs + (dice.one_in(2) ? 0 : unit * dice.between(1, 9)));
    text += fmt::format(" batch={}", dice.between(1, 3));
    text += fmt::format(" seq_len={}", dice.between(1, 200));
    text += fmt::format(" heads={}", dice.between(1, 9));
    text += fmt::format(" kv_heads={}", dice.between(0, 4));
    text += dice.among<std::string>({" dtype=bf16", " dtype=fp16", " dtype=fp32"});
    for (const char* flag :
         {" fp32_tables=1", " interleaved=1", " in_place=1", " position_ids=1", " wide_tables=1"}) {
      if (dice.one_in(3)) text += flag;
    }
    if (text.find("wide_tables") == text.npos && dice.one_in(4)) text += " complex_tables=1";
    const Problem problem = fixture::problem(text);
    requests.push_back({problem, dice.among(rotary::op().legal_configs(problem, gpu()))});
  }
  const Candidates candidates = load(requests);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    Tensors inputs = worker::rotary_inputs(requests[i].problem, drawn());
    for (const auto slot : {kQ, kK, kCos, kSin}) {
      if (inputs[slot].defined()) inputs[slot] = with_gaps(inputs[slot], dice);
    }
    expect_eager(candidates[i], requests[i].problem, inputs);
  }
}

TEST_F(Rotary, EachSampleMayHaveTablesOfItsOwn) {
  const Problem problem =
      fixture::problem("rotary batch=3 seq_len=9 heads=2 head_dim=64 rotary_dim=32");
  const Candidates candidates = load({{problem, rotary::op().default_config(problem, gpu())}});
  Tensors inputs = worker::rotary_inputs(problem, drawn());
  inputs[kCos] = worker::Random(1).normal({3, 11, 1, 32}, inputs[kQ].options());
  inputs[kSin] = worker::Random(2).normal({1, 11, 1, 32}, inputs[kQ].options());
  expect_eager(candidates[0], problem, inputs);
}

TEST_F(Rotary, APartialOneCopiesTheRest) {
  const Problem problem = fixture::problem("rotary seq_len=4 heads=2 head_dim=128 rotary_dim=16");
  const Tensors inputs = worker::rotary_inputs(problem, drawn());
  for (const Candidate& candidate : every_config(problem)) {
    expect_eager(candidate, problem, inputs);
    EXPECT_TRUE(
        same_bits(turn(candidate, problem, inputs)[kQOut].slice(-1, 32), inputs[kQ].slice(-1, 32)));
  }
}

TEST_F(Rotary, EachSampleTurnsByItsOwnPositions) {
  const Problem problem =
      fixture::problem("rotary batch=2 seq_len=4 heads=2 head_dim=64 rotary_dim=32 position_ids=1");
  Tensors inputs = worker::rotary_inputs(problem, drawn());
  for (const auto slot : {kCos, kSin})
    inputs[slot] = worker::Random(slot).normal({104, 1, 32}, inputs[kQ].options());
  Tensor& positions = inputs[rotary::kPositionIds];
  positions = torch::stack({torch::arange(0, 4), torch::arange(100, 104)}).to(device());
  const Candidates candidates = load({{problem, rotary::op().default_config(problem, gpu())}});
  expect_eager(candidates[0], problem, inputs);

  positions[0][1].fill_(-1);
  positions[1][3].fill_(104);
  const Tensor is_nan = turn(candidates[0], problem, inputs)[kQOut].isnan().flatten(2);
  EXPECT_TRUE(torch::call("all.dim", is_nan, 2)
                  .equal(positions.ge(0).logical_and_(positions.lt(104)).logical_not()));
}

}  // namespace
}  // namespace tilewright
