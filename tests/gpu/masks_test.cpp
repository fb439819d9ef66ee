// Dense masks, block masks and block lists, on every 16-bit template.
#include <fmt/core.h>

#include <cmath>

#include "gpu/rig.h"
#include "libtorch/dispatcher.h"
#include "worker/attention/attention.h"
#include "worker/random.h"

namespace tilewright {
namespace {

using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
using worker::Tensors;

class Masks : public GpuTest, public testing::WithParamInterface<std::string> {
 protected:
  void pose(const std::string& keys) {
    problem = fixture::problem(
        fmt::format("attention heads=4 kv_heads=2 head_dim=64 precision={} {}", GetParam(), keys));
    inputs = worker::attention_inputs(problem, drawn());
  }

  // For a few queries, whose keys are split, and for several tiles of them.
  void expect_at_two_sizes(const std::string& keys) {
    pose("batch=2 seq_len=3 kv_len=701 " + keys);
    const Candidates candidates = every_template(problem);
    expect_reference(candidates, problem, inputs);
    pose("seq_len=430 kv_len=448 heads=2 kv_heads=1 " + keys);
    expect_reference(candidates, problem, inputs);
  }

  // Values of hidden keys reach the output unless their blocks are skipped.
  void expect_skipped(const Candidates& candidates, int first_key, int keys) {
    const Tensors reference = worker::attention_reference(problem, inputs, {.fp64 = true});
    inputs[kV].narrow(1, first_key, keys).fill_(NAN);
    for (const Candidate& candidate : candidates) {
      SCOPED_TRACE(candidate.config.key());
      expect_attention(attend(candidate, problem, inputs), reference);
    }
  }

  Tensor bias(const torch::Sizes& sizes, Type type = Type::bf16) {
    return random.normal(sizes, {type, device()});
  }

  Problem problem;
  Tensors inputs;
  worker::Random random{1};
};

TEST_P(Masks, BooleanOnesHideKeys) { expect_at_two_sizes("mask=bool lse=1"); }

TEST_P(Masks, OnesInFp32MeetOtherFeatures) {
  expect_at_two_sizes("mask=fp32 softcap=1 sinks=1 causal=1 key_mask=1 page_size=16");
}

TEST_P(Masks, ABiasMayBroadcastAndHaveAnyStrides) {
  pose("mask=additive lse=1 batch=2 seq_len=70 kv_len=144");
  const Candidates candidates = every_template(problem);
  for (const Tensor& mask :
       {bias({2, 4, 70, 144}), bias({2, 1, 1, 144}), bias({4, 70, 1}), bias({1}),
        bias({70, 147}).narrow(1, 1, 144), bias({144, 70, 4}).transpose(0, 2),
        bias({2, 1, 1, 144}).expand({2, 4, 70, 144})}) {
    SCOPED_TRACE(testing::PrintToString(mask.strides()));
    inputs[kMask] = mask;
    expect_reference(candidates, problem, inputs);
  }
}

// As in PyTorch, minus infinity leaves a row with zeros, and the least value with the values' mean.
TEST_P(Masks, RowsThatAreWhollyMaskedComeOutAsPyTorchs) {
  constexpr double kLeast = -0x1.fep127;
  pose("mask=additive lse=1 batch=2 seq_len=20 kv_len=600");
  const Candidates candidates = every_template(problem);
  inputs[kMask] = torch::full({2, 1, 20, 600}, kLeast, inputs[kQ].options());
  inputs[kMask].narrow(3, 0, 30).zero_();
  inputs[kMask][1][0][3].fill_(kLeast);
  inputs[kMask][1][0][4].fill_(-INFINITY);
  inputs[kMask][1][0][5].fill_(-1e30);
  const Tensor out = worker::attention_reference(problem, inputs)[kOut];
  ASSERT_TRUE(out[1][3].any());
  ASSERT_FALSE(out[1][4].any());
  expect_reference(candidates, problem, inputs);

  // Where every row has a better key, the least value hides as minus infinity does.
  inputs[kMask] = inputs[kMask].narrow(0, 0, 1);
  expect_skipped(candidates, 256, 344);
}

TEST_P(Masks, HolesInAKeyMaskAreSkipped) {
  pose("key_mask=1 causal=1 batch=2 seq_len=20 kv_len=900");
  inputs[kKeyMask].narrow(1, 100, 700).fill_(false);
  expect_skipped(every_template(problem), 300, 300);
}

TEST_P(Masks, BlockMasksKeepBlocksByHead) {
  expect_at_two_sizes("block_mask=1 lse=1");
  expect_at_two_sizes("block_mask=1 block_m=64 block_n=64 window=300 mask=bool");
}

TEST_P(Masks, BlockListsMayHaveAnyOrderSizeAndStrayIndex) {
  pose("block_lists=1 block_m=40 block_n=48 batch=2 seq_len=150 kv_len=400");
  const Candidates candidates = every_template(problem);
  const torch::Options integers{Type::int32, device()};
  inputs[kPartialCounts] = random.uniform({2, 1, 4}, -1, 8, integers);
  inputs[kPartialIndexes] = random.uniform({2, 1, 4, 5}, -2, 12, integers);
  inputs[kFullCounts] = random.uniform({4, 4}, 0, 3, integers);
  inputs[kFullIndexes] = random.uniform({4, 4, 2}, 0, 9, integers);
  expect_reference(candidates, problem, inputs);
  inputs[kFullCounts] = inputs[kFullIndexes] = {};
  expect_reference(candidates, problem, inputs);
}

TEST_P(Masks, PackedSequencesEachBeginAtTheMasksCorner) {
  pose(
      "mask=bool block_mask=1 packed=1 batch=3 seq_len=150 kv_len=300 total_tokens=310 "
      "total_kv_tokens=700");
  expect_reference(every_template(problem), problem, inputs);
}

INSTANTIATE_TEST_SUITE_P(Attention, Masks, testing::Values("exact", "relaxed"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace tilewright
