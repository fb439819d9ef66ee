// The backward templates against an fp64 reference.
#include <fmt/core.h>

#include <cmath>

#include "gpu/rig.h"
#include "worker/attention/attention.h"
#include "worker/random.h"

namespace tilewright {
namespace {

using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
using worker::InputKind;
using worker::Tensors;

class Backward : public GpuTest {
 protected:
  void pose(const std::string& keys, InputKind kind = InputKind::normal) {
    problem = fixture::problem("attention_backward " + keys);
    inputs = worker::backward_inputs(problem, drawn(kind));
  }

  // After a test has changed the forward pass's inputs.
  void attend_again() {
    const Tensors outputs = worker::attention_reference(backward::forward_of(problem), inputs);
    inputs[kOut] = outputs[kOut].to(inputs[kQ].type());
    inputs[kLse] = outputs[kLse];
  }

  // Each template's default. The emulator leaves the portable one to the cards without another.
  [[nodiscard]] Candidates defaults() const {
    std::vector<Request> requests;
    std::set<std::string> seen;
    for (const Config& config : backward::op().legal_configs(problem, gpu())) {
      if (seen.insert(config.template_name).second) requests.push_back({problem, config});
    }
    EXPECT_EQ(requests.size(), gpu().arch == 90 ? 2 : 1) << problem.key();
    if (is_emulated()) requests.resize(1);
    return load(requests);
  }

  [[nodiscard]] Tensors differentiate(const Candidate& candidate) const {
    Tensors call = inputs;
    for (const auto& [slot, like] : worker::gradient_slots(backward::Shape(problem))) {
      const bool is_fp32 = slot == kDMask || slot == kDSinks;
      call[slot] = is_fp32 ? torch::empty(inputs[like].sizes(), {Type::fp32, device()})
                           : worker::clone_with_strides(inputs[like]);
      call[slot].fill_(NAN);
    }
    run(candidate, call);
    return call;
  }

  // A gradient is rounded twice: the weights or dS, and then the sum.
  void expect_gradients(const Candidates& candidates) const {
    const Tensors reference = worker::backward_reference(problem, inputs, {.fp64 = true});
    const double rounding = inputs[kQ].type() == Type::fp16 ? 0x1p-11 : 0x1p-8;
    for (const Candidate& candidate : candidates) {
      SCOPED_TRACE(problem.key() + " with " + candidate.config.key());
      const Tensors actual = differentiate(candidate);
      for (const worker::Output& output : worker::backward_harness().outputs(problem)) {
        const Tensor& expected = reference[output.slot];
        EXPECT_EQ(worker::compare(actual[output.slot], expected, output.tolerance).mismatches, 0)
            << output.name;
        if (expected.abs().max().item<double>() < 1e-4) continue;  // one key: all of dS cancels
        EXPECT_LT(worker::relative_error(actual[output.slot], expected), rounding) << output.name;
      }
    }
  }

  void expect_gradients(const std::string& keys) {
    pose(keys);
    expect_gradients(defaults());
  }

  Problem problem;
  Tensors inputs;
};

TEST_F(Backward, ServesEachHeadSize) {
  expect_gradients("seq_len=150 kv_len=300 heads=2 head_dim=128");
  expect_gradients("seq_len=200 heads=4 kv_heads=2 head_dim=64 causal=1 dtype=fp16");
  expect_gradients("seq_len=70 kv_len=131 heads=1 head_dim=72 lse=1");
  expect_gradients("seq_len=100 heads=2 kv_heads=1 head_dim=256 causal=1");
  expect_gradients("seq_len=100 heads=1 head_dim=192 head_dim_v=128");
  expect_gradients("seq_len=50 kv_len=70 heads=1 head_dim=8 head_dim_v=136");
}

TEST_F(Backward, RowsThatSeeNoKeyAndKeysThatNoRowSeesGetZeros) {
  pose("seq_len=300 kv_len=100 heads=2 head_dim=32 causal=1 lse=1");
  const Candidates candidates = defaults();
  expect_gradients(candidates);
  EXPECT_FALSE(differentiate(candidates[0])[kDQ].narrow(1, 0, 200).any());
  expect_gradients("batch=2 seq_len=40 kv_len=400 heads=1 head_dim=32 window=50 deterministic=1");
  expect_gradients(
      "seq_len=400 kv_len=300 heads=1 head_dim=32 window=70 causal=1 top_left=1 deterministic=1");
}

TEST_F(Backward, SlotsThatAreNotInUseMayHoldAnything) {
  expect_gradients(
      "batch=6 seq_len=40 kv_len=300 heads=2 kv_heads=1 head_dim=32 kv_lens=1 causal=1");
  expect_gradients("batch=6 seq_len=40 kv_len=400 heads=1 head_dim=32 key_mask=1 deterministic=1");
}

TEST_F(Backward, APackedSequenceIsBlindToItsNeighboursAndThePadding) {
  pose(
      "batch=4 seq_len=200 kv_len=300 heads=2 kv_heads=1 head_dim=64 packed=1 total_tokens=350 "
      "total_kv_tokens=600 causal=1 lse=1 sinks=1");
  const Candidates candidates = defaults();
  expect_gradients(candidates);
  inputs[kCuSeqlensQ] = torch::int32_tensor({140, 150, 150, 290, 300}, device());
  inputs[kCuSeqlensK] = torch::int32_tensor({135, 270, 300, 300, 570}, device());
  attend_again();
  for (const Slot slot : {kQ, kOut, kDOut}) inputs[slot].slice(0, 300).fill_(NAN);
  for (const Slot slot : {kK, kV}) inputs[slot].slice(0, 570).fill_(NAN);
  expect_gradients(candidates);
}

TEST_F(Backward, SoftcapSinksAndDropoutHaveTheirGradients) {
  pose("batch=2 seq_len=90 kv_len=150 heads=2 head_dim=64 softcap=1 sinks=1 causal=1");
  inputs.scalars[kSoftcap] = 2;
  attend_again();
  expect_gradients(defaults());
  expect_gradients("batch=2 seq_len=90 kv_len=150 heads=2 kv_heads=1 head_dim=32 dropout=1 lse=1");
}

TEST_F(Backward, MasksHideKeysAndABiasHasAGradient) {
  expect_gradients("batch=2 seq_len=430 kv_len=650 heads=1 head_dim=32 mask=bool deterministic=1");
  expect_gradients("batch=2 seq_len=100 kv_len=650 heads=2 head_dim=32 mask=additive mask_grad=1");
  expect_gradients(
      "seq_len=70 kv_len=130 heads=2 head_dim=160 mask=fp32 mask_grad=1 softcap=1 deterministic=1");
  expect_gradients(
      "seq_len=300 kv_len=520 heads=2 kv_heads=1 head_dim=32 block_mask=1 block_m=64 block_n=64 "
      "deterministic=1");
  expect_gradients(
      "seq_len=200 kv_len=400 heads=1 head_dim=32 block_lists=1 block_m=32 block_n=48 window=250");
}

TEST_F(Backward, APackedBatchsBiasMayBeExpandedToEveryToken) {
  pose(
      "batch=3 seq_len=70 kv_len=90 heads=2 kv_heads=1 head_dim=32 packed=1 total_tokens=130 "
      "total_kv_tokens=150 mask=additive mask_grad=1 deterministic=1");
  const Candidates candidates = defaults();
  expect_gradients(candidates);
  inputs[kMask] = inputs[kMask].narrow(2, 0, 1).clone().expand({3, 2, 130, 90});
  attend_again();
  expect_gradients(candidates);
}

TEST_F(Backward, ARowOfTheLeastBiasWeighsItsKeysEvenly) {
  pose("mask=additive mask_grad=1 batch=2 seq_len=20 kv_len=300 heads=1 head_dim=32");
  inputs[kMask] = torch::full({2, 1, 20, 300}, -0x1.fep127, inputs[kQ].options());
  inputs[kMask].narrow(3, 0, 30).zero_();
  inputs[kMask][1][0][3].fill_(-0x1.fep127);
  inputs[kMask][1][0][4].fill_(-INFINITY);
  inputs[kMask][1][0][5].fill_(-1e30);
  attend_again();
  expect_gradients(defaults());
}

TEST_F(Backward, TensorsMayHaveGapsAndTheGradientMayBeExpanded) {
  pose("batch=2 seq_len=70 kv_len=140 heads=2 head_dim=40");
  fixture::Dice dice(5);
  for (const Slot slot : {kQ, kK, kV, kOut}) inputs[slot] = with_gaps(inputs[slot], dice);
  inputs[kDOut] = inputs[kDOut][0][0][0].expand(inputs[kDOut].sizes());
  expect_gradients(defaults());
}

TEST_F(Backward, EmptyTensorsGiveZeros) {
  pose("seq_len=20 heads=2 head_dim=32");
  const Candidates candidates = defaults();
  const Tensors whole = inputs;
  for (const Slot slot : {kK, kV}) inputs[slot] = whole[slot].narrow(1, 0, 0);
  for (const Candidate& candidate : candidates) EXPECT_FALSE(differentiate(candidate)[kDQ].any());
  inputs = whole;
  for (const Slot slot : {kQ, kOut, kDOut}) inputs[slot] = whole[slot].narrow(1, 0, 0);
  inputs[kLse] = whole[kLse].narrow(2, 0, 0);
  for (const Candidate& candidate : candidates) EXPECT_FALSE(differentiate(candidate)[kDK].any());
}

TEST_F(Backward, TilesThatAreCutAddUp) {
  expect_gradients("seq_len=700 kv_len=100 heads=4 kv_heads=1 head_dim=32");
  expect_gradients("seq_len=256 heads=8 kv_heads=1 head_dim=32 causal=1 deterministic=1");
}

TEST_F(Backward, EveryConfigIsRight) {
  for (const char* keys :
       {"head_dim=128 causal=1", "head_dim=64", "head_dim=256 deterministic=1"}) {
    pose(fmt::format("batch=2 seq_len=330 kv_len=400 heads=2 kv_heads=1 {}", keys));
    expect_gradients(every_config(problem));
  }
}

TEST_F(Backward, LargeDeterministicCallsRepeatTheirBits) {
  for (const char* keys : {"heads=9 head_dim=128", "heads=16 kv_heads=4 head_dim=64 causal=1",
                           "heads=8 head_dim=128 block_mask=1 sinks=1"}) {
    pose(fmt::format("batch=2 seq_len=2500 deterministic=1 {}", keys));
    const Candidates candidates = defaults();
    expect_gradients(candidates);
    for (const Candidate& candidate : candidates) {
      const Tensors first = differentiate(candidate);
      for (int repeat = 0; repeat < 5; ++repeat) {
        const Tensors again = differentiate(candidate);
        for (const auto& [slot, like] : worker::gradient_slots(backward::Shape(problem))) {
          EXPECT_TRUE(same_bits(first[slot], again[slot])) << keys << " " << candidate.config.key();
        }
      }
    }
  }
}

TEST_F(Backward, LargeRandomProblemsMeetTheReference) {
  fixture::Dice dice(18);
  for (int round = 0; round < 24; ++round) {
    const int kv_heads = dice.between(1, 5), batch = dice.between(1, 4);
    const int seq_len = dice.between(1, 1500), kv_len = dice.between(2, 1500);
    std::string keys =
        fmt::format("batch={} seq_len={} kv_len={} heads={} kv_heads={} head_dim={} dtype={}",
                    batch, seq_len, kv_len, kv_heads * dice.between(1, 3), kv_heads,
                    8 * dice.between(1, 32), dice.one_in(3) ? "fp16" : "bf16");
    for (const char* option : {"causal=1", "window=200", "lse=1", "key_mask=1", "kv_lens=1",
                               "softcap=1", "sinks=1", "dropout=1", "deterministic=1",
                               "block_mask=1 block_n=64", "mask=additive", "head_dim_v=96"}) {
      if (dice.one_in(4)) keys += fmt::format(" {}", option);
    }
    if (dice.one_in(4)) {
      keys +=
          fmt::format(" packed=1 total_tokens={} total_kv_tokens={}",
                      dice.between(seq_len, batch * seq_len), dice.between(kv_len, batch * kv_len));
    }
    expect_gradients(keys);
  }
}

}  // namespace
}  // namespace tilewright
