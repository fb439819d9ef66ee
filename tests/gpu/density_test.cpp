// Attention that chooses its own blocks, and approximates the others.
#include <fmt/core.h>

#include <cmath>

#include "gpu/rig.h"
#include "worker/attention/attention.h"
#include "worker/fixture.h"

namespace tilewright {
namespace {

using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
using worker::Tensors;

class Density : public GpuTest {
 protected:
  void pose(const std::string& keys) {
    problem = fixture::problem("attention density=1 heads=1 head_dim=64 " + keys);
    inputs = worker::attention_inputs(problem, drawn());
    candidates = every_template(problem);
  }

  void meet_reference() const {
    const Tensors reference = worker::attention_reference(problem, inputs, {.fp64 = true});
    for (const Candidate& candidate : candidates) {
      SCOPED_TRACE(problem.key() + " with " + candidate.config.key());
      const Tensors outputs = attend(candidate, problem, inputs);
      EXPECT_TRUE(outputs[kBlockMask].equal(reference[kBlockMask]));
      expect_attention(outputs, reference);
    }
  }

  [[nodiscard]] Tensors outputs() const { return attend(candidates.back(), problem, inputs); }

  Problem problem;
  Tensors inputs;
  Candidates candidates;
};

TEST_F(Density, MeetsTheReference) {
  for (const char* keys : {"batch=2 seq_len=201 kv_len=1301 heads=2 kv_heads=1",
                           "seq_len=131 kv_len=2250 block_m=64 block_n=64 head_dim=128 dtype=fp16",
                           "batch=3 seq_len=70 kv_len=1100 block_n=64 head_dim=40 key_mask=1"}) {
    pose(keys);
    fixture::Dice dice(1);
    for (const Slot slot : {kQ, kK, kV}) inputs[slot] = with_gaps(inputs[slot], dice);
    meet_reference();
  }
}

TEST_F(Density, EveryClassPassesTheWorkersCheck) {
  for (const char* precision : {"exact", "relaxed", "int8", "int8_fp8"}) {
    pose(fmt::format("seq_len=257 kv_len=1500 heads={} precision={}", is_emulated() ? 2 : 40,
                     precision));
    const worker::Fixture fixture({"", problem}, device());
    for (const Candidate& candidate : candidates) {
      const Tensors found = attend(candidate, problem, fixture.inputs());
      EXPECT_EQ(fixture.judge(found, op().precision(candidate.config)).message, "")
          << candidate.config.key();
    }
  }
}

TEST_F(Density, EachRowFindsItsOwnBlockAndALoneSink) {
  pose("seq_len=256 kv_len=2048");
  inputs.scalars[kDensity] = 2.0 / 16;
  inputs[kQ].zero_().select(-1, 0).fill_(8);
  inputs[kK].zero_().select(1, 700).select(-1, 0).fill_(7);
  // A group's mean alone would put these before the sink.
  inputs[kK].narrow(1, 1280, 128).select(-1, 0).fill_(0.5);
  for (const int row : {0, 1}) {
    inputs[kQ].narrow(1, 128L * row, 128).select(-1, 1 + row).fill_(8);
    inputs[kK].narrow(1, 256L * row, 128).select(-1, 1 + row).fill_(3);
  }
  const Tensor expected = torch::full({2, 16}, 0, {Type::boolean, device()});
  expected.select(1, 5).fill_(1);
  expected[0][0].fill_(1), expected[1][2].fill_(1);
  expected[0].slice(0, 13).fill_(1), expected[1].slice(0, 14).fill_(1);
  EXPECT_TRUE(outputs()[kBlockMask][0][0].equal(expected));
}

TEST_F(Density, DenseTokensSeeAndAreSeenByAll) {
  pose("seq_len=400 kv_len=1400");
  inputs.scalars[kDenseTokens] = 129;
  meet_reference();
  const Tensor table = outputs()[kBlockMask][0][0];
  EXPECT_TRUE(table.narrow(0, 0, 2).all());
  EXPECT_TRUE(table.narrow(1, 0, 2).all());
  EXPECT_FALSE(table[2].all());
}

TEST_F(Density, NanOrZerosLeaveEachRowItsQuota) {
  pose("seq_len=130 kv_len=1536");
  const Tensors clean = inputs;
  for (const Slot slot : {kQ, kK}) {
    for (const double value : {0.0, double{NAN}, double{INFINITY}}) {
      inputs = clean;
      inputs[slot] = clean[slot].clone().fill_(value);
      const Tensors found = outputs();
      EXPECT_TRUE(fixture::sum_along(found[kBlockMask].to(Type::fp32), -1).ge(3).all());
      EXPECT_TRUE(value == 0 ? fixture::is_finite(found[kOut]) : found[kOut].isnan().all());
    }
  }
}

TEST_F(Density, ANanQuerySparesItsNeighbours) {
  pose("seq_len=128 kv_len=1536");
  const Tensor before = outputs()[kOut];
  inputs[kQ][0][0][0][5].fill_(NAN);
  const Tensor after = outputs()[kOut];
  EXPECT_TRUE(after[0][0].isnan().all());
  EXPECT_TRUE(same_bits(after.slice(1, 1), before.slice(1, 1)));
}

TEST_F(Density, PaddingChangesNoBit) {
  pose("batch=2 seq_len=70 kv_len=1100 key_mask=1");
  inputs[kKeyMask][1].fill_(false);
  const Tensor before = outputs()[kOut];
  const Tensor padding = inputs[kKeyMask].logical_not().view({2, 1100, 1, 1});
  inputs[kK].masked_fill_(padding, NAN), inputs[kV].masked_fill_(padding, 1e30);
  EXPECT_TRUE(outputs()[kOut].equal(before));
  EXPECT_FALSE(before[1].any());
}

TEST_F(Density, NoKeysGiveZeros) {
  pose("seq_len=70");
  for (const Slot slot : {kK, kV}) inputs[slot] = inputs[slot].narrow(1, 0, 0);
  EXPECT_TRUE(outputs()[kOut].eq(0).all());
}

}  // namespace
}  // namespace tilewright
