// Kinds of fault that have hit users of similar kernels, each on every 16-bit template.
#include <fmt/core.h>

#include <cmath>

#include "gpu/rig.h"
#include "worker/attention/attention.h"
#include "worker/gpu.h"

namespace tilewright {
namespace {

using attention::kK, attention::kOut, attention::kQ, attention::kV;
using worker::Tensors;

class Fault : public GpuTest, public testing::WithParamInterface<std::string> {
 protected:
  // Draws normal inputs, for the test to change.
  void pose(const std::string& keys) {
    problem =
        fixture::problem("attention heads=1 head_dim=64 precision=" + GetParam() + " " + keys);
    inputs = worker::attention_inputs(problem, drawn());
    candidates = every_template(problem);
  }

  void meet_reference() const { expect_reference(candidates, problem, inputs); }

  void for_each_output(const std::function<void(const Tensor&)>& check) const {
    for (const Candidate& candidate : candidates) {
      SCOPED_TRACE(candidate.config.key());
      check(attend(candidate, problem, inputs)[kOut]);
    }
  }

  void expect_same_bits(const Tensors& other) const {
    for (const Candidate& candidate : candidates) {
      EXPECT_TRUE(same_bits(attend(candidate, problem, inputs)[kOut],
                            attend(candidate, problem, other)[kOut]))
          << candidate.config.key();
    }
  }

  [[nodiscard]] Tensor integers(const std::vector<int>& values) const {
    return torch::int32_tensor(values, device());
  }

  static bool is_all(const Tensor& tensor, double value) { return tensor.eq(value).all(); }

  Problem problem;
  Tensors inputs;
  Candidates candidates;
};

TEST_P(Fault, OffsetsPastThirtyTwoBits) {
  constexpr std::int64_t kStride = std::int64_t{1} << 30;
  if (worker::free_bytes(device()) < 20 * kStride) GTEST_SKIP() << "this needs 20 GB free";
  pose("batch=5 seq_len=128");
  const Tensor buffer = torch::empty({4 * kStride + (1 << 20)}, inputs[kQ].options());
  Tensors spread = inputs;
  for (const auto slot : {kQ, kK, kV}) {
    spread[slot] = torch::call("as_strided", buffer, torch::Sizes{5, 128, 1, 64},
                               torch::Sizes{kStride, 64, 64, 1}, std::optional(slot * 128L * 64));
    spread[slot].copy_(inputs[slot]);
  }
  expect_same_bits(spread);
}

TEST_P(Fault, FullyMaskedRowsAreZero) {
  pose("seq_len=5 kv_len=2 causal=1 lse=1");
  meet_reference();
  for_each_output([&](const Tensor& out) {
    EXPECT_TRUE(is_all(out.narrow(1, 0, 3), 0));
    EXPECT_TRUE(out.select(1, 3).equal(inputs[kV].select(1, 0)));
  });
}

TEST_P(Fault, GarbagePastTheSequencesEnd) {
  pose("seq_len=1 kv_len=128 kv_lens=1");
  inputs[attention::kKvLens] = integers({33});
  for (const auto slot : {kK, kV}) inputs[slot].slice(1, 33).zero_();
  meet_reference();
  for (const double garbage : {NAN, INFINITY}) {
    Tensors dirty = inputs;
    for (const auto slot : {kK, kV}) {
      dirty[slot] = inputs[slot].clone();
      dirty[slot].slice(1, 33).fill_(garbage);
    }
    expect_same_bits(dirty);
  }
}

TEST_P(Fault, PagesFreedBeforeTheWindow) {
  using attention::kBlockTable;
  constexpr int kPageSize = 16;
  constexpr int kWindow = 100;
  for (const int queries : {1, 4, 40}) {
    pose(fmt::format("seq_len={} kv_len=1000 causal=1 window={} page_size={}", queries, kWindow,
                     kPageSize));
    for (const auto slot : {kK, kV}) inputs[slot] = fixture::normal_like(inputs[slot], slot);
    const std::int64_t pages = inputs[kBlockTable].size(1);
    inputs[kBlockTable].copy_(torch::arange(1 - pages, 1).abs());
    for (int length = 900; length < 1000; length += is_emulated() ? 49 : 1) {
      SCOPED_TRACE(fmt::format("{} queries, {} keys", queries, length));
      inputs[attention::kKvLens] = integers({length});
      meet_reference();
      const int unseen = length - queries - kWindow + 1;
      const int freed = unseen / kPageSize;
      Tensors dirty = inputs;
      for (const auto slot : {kK, kV}) {
        dirty[slot] = inputs[slot].clone();
        dirty[slot].slice(0, pages - freed).fill_(NAN);
        dirty[slot][pages - freed - 1].slice(0, 0, unseen % kPageSize).fill_(NAN);
      }
      expect_same_bits(dirty);
      dirty[kBlockTable] = inputs[kBlockTable].clone();
      dirty[kBlockTable].slice(1, 0, freed).fill_(-1);
      expect_same_bits(dirty);
    }
  }
}

TEST_P(Fault, GarbageInACachesPadding) {
  pose("seq_len=3 kv_len=300 kv_lens=1 key_mask=1");
  inputs[attention::kKvLens] = integers({290});
  inputs[attention::kKeyMask].fill_(false).slice(1, 70, 201).fill_(true);
  for (const auto slot : {kK, kV}) inputs[slot] = fixture::normal_like(inputs[slot], slot);
  meet_reference();
  Tensors dirty = inputs;
  for (const auto slot : {kK, kV}) {
    dirty[slot] = inputs[slot].clone().fill_(NAN);
    dirty[slot].slice(1, 70, 201).copy_(inputs[slot].slice(1, 70, 201));
  }
  expect_same_bits(dirty);
}

TEST_P(Fault, TokensOutsideEverySequenceAreZero) {
  problem = fixture::problem(
      "attention batch=2 seq_len=200 heads=6 kv_heads=3 head_dim=72 packed=1 total_tokens=300 "
      "lse=1 precision=" +
      GetParam());
  inputs = worker::attention_inputs(problem, drawn());
  inputs[attention::kCuSeqlensK] = integers({0, 100, 200});
  for (const Candidate& candidate : every_template(problem)) {
    for (const int first : {0, 70}) {
      SCOPED_TRACE(candidate.config.key());
      inputs[attention::kCuSeqlensQ] = integers({first, 100, 200});
      const Tensors outputs = attend(candidate, problem, inputs);
      for (const auto& [begin, end] : {std::pair{0, first}, {200, 300}}) {
        EXPECT_TRUE(is_all(outputs[kOut].slice(0, begin, end), 0));
        EXPECT_TRUE(is_all(outputs[attention::kLse].slice(1, begin, end), -INFINITY));
      }
      Tensors unpadded = inputs;
      unpadded[kQ] = inputs[kQ].slice(0, first, 200);
      unpadded[attention::kCuSeqlensQ] = inputs[attention::kCuSeqlensQ].sub(first);
      Tensors inside;
      inside[kOut] = outputs[kOut].slice(0, first, 200);
      inside[attention::kLse] = outputs[attention::kLse].slice(1, first, 200);
      expect_attention(inside, worker::attention_reference(problem, unpadded, {.fp64 = true}));
    }
  }
}

TEST_P(Fault, EmptySequencesInAPackedBatch) {
  pose("batch=4 seq_len=1 kv_len=3 heads=4 kv_heads=1 packed=1 total_tokens=2 total_kv_tokens=5");
  inputs[attention::kCuSeqlensQ] = integers({0, 0, 1, 1, 2});
  inputs[attention::kCuSeqlensK] = integers({0, 0, 3, 5, 5});
  meet_reference();
  for_each_output([](const Tensor& out) { EXPECT_TRUE(is_all(out[1], 0)); });
}

TEST_P(Fault, NoKeysOrNoQueriesAtAll) {
  pose("batch=2 seq_len=70");
  for (const auto slot : {kK, kV}) inputs[slot] = inputs[slot].narrow(1, 0, 0);
  for_each_output([](const Tensor& out) { EXPECT_TRUE(is_all(out, 0)); });
  inputs[kQ] = inputs[kQ].narrow(1, 0, 0);
  for_each_output([](const Tensor& out) { EXPECT_EQ(out.numel(), 0); });
}

TEST_P(Fault, StridesOfZero) {
  pose("seq_len=33 heads=8");
  Tensors expanded = inputs;
  for (const auto slot : {kK, kV}) {
    expanded[slot] = inputs[slot].narrow(2, 0, 1).expand({1, 33, 8, 64});
    inputs[slot] = expanded[slot].contiguous();
  }
  expect_same_bits(expanded);
}

TEST_P(Fault, CausalAlignment) {
  for (const bool top_left : {false, true}) {
    pose(top_left ? "seq_len=2 kv_len=5 causal=1 top_left=1" : "seq_len=2 kv_len=5 causal=1");
    inputs[kQ].zero_();
    inputs[kV].copy_(torch::arange(0, 5).view({1, 5, 1, 1}));
    for_each_output([&](const Tensor& out) {
      EXPECT_TRUE(is_all(out.select(1, 0), top_left ? 0 : 1.5));
      EXPECT_TRUE(is_all(out.select(1, 1), top_left ? 0.5 : 2));
    });
  }
}

TEST_P(Fault, DecodeRepeatsAndAgreesAcrossBatchSizes) {
  pose("batch=32 seq_len=1 kv_len=8192");
  meet_reference();
  for (const auto slot : {kQ, kK, kV}) inputs[slot] = inputs[slot].narrow(0, 7, 1);
  meet_reference();
  for (int repeat = 0; repeat < 25; ++repeat) expect_same_bits(inputs);
}

TEST_P(Fault, SoftcapOverflow) {
  pose("seq_len=1 kv_len=2 softcap=1");
  inputs.scalars[attention::kSoftcap] = 50;
  inputs[kQ].fill_(32);
  inputs[kK].fill_(32).select(1, 1).fill_(-32);
  for_each_output(
      [&](const Tensor& out) { EXPECT_TRUE(out.select(1, 0).equal(inputs[kV].select(1, 0))); });
}

TEST_P(Fault, WindowEdgeInMultiTokenDecode) {
  pose("seq_len=8 kv_len=1100 causal=1 window=1024");
  inputs[kQ].zero_();
  inputs[kV].zero_().select(1, 72).fill_(1);
  for_each_output([](const Tensor& out) {
    EXPECT_TRUE(is_all(out.narrow(1, 0, 4), 1.0 / 1024));
    EXPECT_TRUE(is_all(out.narrow(1, 4, 4), 0));
  });
}

TEST_P(Fault, AnotherLayoutOrTypeInOneProcess) {
  for (const char* dtype : {"bf16", "fp16", "bf16"}) {
    pose(std::string("seq_len=128 heads=2 dtype=") + dtype);
    meet_reference();
    const Tensor interleaved = torch::stack({inputs[kK], inputs[kV]}, 3);
    inputs[kK] = interleaved.select(3, 0);
    inputs[kV] = interleaved.select(3, 1);
    meet_reference();
  }
}

// Each row then picks one key, whose score is far above the next.
TEST_P(Fault, HugeScoresOfEitherSign) {
  pose("seq_len=40 kv_len=700");
  const Tensor signs = torch::call("sign", inputs[kQ].select(-1, 0));
  inputs[kQ].zero_().select(-1, 0).copy_(signs.mul(0x1.8p30));
  const Tensor sizes = inputs[kK].select(-1, 0);
  sizes.copy_(sizes.abs());
  sizes.masked_fill_(sizes.lt(0.5), 0.5).masked_fill_(sizes.gt(2), 2).mul_(0x1p20);
  inputs[kK].select(-1, 0).select(1, 300).fill_(0x1.8p22);
  inputs[kK].select(-1, 0).select(1, 600).fill_(0x1.8p17);
  meet_reference();
}

TEST_P(Fault, AHugeScoreAfterOrdinaryOnes) {
  pose("seq_len=40 kv_len=700");
  inputs[kQ].select(-1, 0).fill_(3);
  inputs[kK].select(-1, 0).select(1, 500).fill_(0x1.8p50);
  meet_reference();
}

TEST_P(Fault, PaddingOnTheLeftAndNothingAttended) {
  pose("batch=3 seq_len=600 key_mask=1 causal=1 lse=1");
  const Tensor& mask = inputs[attention::kKeyMask].fill_(true);
  mask[0].narrow(0, 0, 333).fill_(false);
  mask[1].fill_(false);
  meet_reference();
}

TEST_P(Fault, AHiddenFirstBlockAndScoresThatKeepRising) {
  pose("seq_len=200 kv_len=900 key_mask=1 lse=1");
  inputs[attention::kKeyMask].fill_(true).narrow(1, 1, 300).fill_(false);
  inputs[kQ].select(-1, 0).fill_(8);
  for (const double step : {-1.0, 0.1, 0.3, 2.0}) {
    inputs[kK].select(-1, 0).copy_(
        torch::arange(0, 900).to(Type::fp32).mul(step).sub(300).view({1, 900, 1}));
    meet_reference();
  }
}

TEST_P(Fault, ValuesNearTheEndsOfTheRange) {
  pose("seq_len=70 kv_len=400");
  const Tensor plain = inputs[kV].clone();
  for (const Candidate& candidate : candidates) {
    inputs[kV].copy_(plain);
    const Tensor expected = attend(candidate, problem, inputs)[kOut];
    for (const double factor : {0x1p118, 0x1p-60}) {
      inputs[kV].copy_(plain.mul(factor));
      EXPECT_TRUE(attend(candidate, problem, inputs)[kOut].equal(expected.mul(factor)))
          << candidate.config.key() << " at " << factor;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Attention, Fault, testing::Values("exact", "relaxed"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace tilewright
