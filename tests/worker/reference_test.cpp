#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "support/tensors.h"
#include "worker/attention/attention.h"
#include "worker/rotary/rotary.h"

namespace tilewright::worker {
namespace {

using attention::kK, attention::kLse, attention::kOut, attention::kQ, attention::kV;

Problem attention_problem(Values extra) {
  extra.merge(
      Values{{"batch", 3}, {"seq_len", 21}, {"heads", 4}, {"head_dim", 64}, {"dtype", "bf16"}});
  return attention::op().parse(extra);
}

Problem rotary_problem(Values extra) {
  extra.merge(Values{{"batch", 2},
                     {"seq_len", 5},
                     {"heads", 2},
                     {"head_dim", 64},
                     {"rotary_dim", 16},
                     {"dtype", "bf16"}});
  return rotary::op().parse(extra);
}

TEST(AttentionReference, AgreesWithSdpaInChunksOfAnySize) {
  for (const std::int64_t causal : {0, 1}) {
    const Problem problem = attention_problem({{"kv_heads", 2}, {"causal", causal}});
    const Tensors inputs = attention_inputs(problem, {.fused_qkv = true});
    const auto wide = [&](std::size_t slot) { return inputs[slot].to(Type::fp64).transpose(1, 2); };
    const Tensor expected =
        torch::call("scaled_dot_product_attention", wide(kQ), wide(kK), wide(kV), torch::kNone, 0.0,
                    causal != 0, torch::kNone, true)
            .transpose(1, 2);
    for (const std::int64_t max_scores : {1, 200, 900, 1 << 20}) {
      const Tensors outputs = attention_reference(problem, inputs, {true, max_scores});
      EXPECT_LT(relative_error(outputs[kOut], expected), 1e-12) << max_scores;
    }
    EXPECT_LT(relative_error(attention_reference(problem, inputs)[kOut], expected), 1e-5);
  }
}

// Two routes to one answer: the reference slices sequences, and the eager baseline builds a mask.
TEST(AttentionReference, AgreesWithTheEagerBaselineUnderMasks) {
  for (const Values& flags : std::vector<Values>{{{"causal", 1}, {"kv_len", 40}},
                                                 {{"window", 5}},
                                                 {{"key_mask", 1}},
                                                 {{"kv_lens", 1}, {"kv_len", 70}, {"causal", 1}}}) {
    const Problem problem = attention_problem(flags);
    const Tensors inputs = attention_inputs(problem);
    const Baseline eager = attention_baselines(problem).back();
    ASSERT_EQ(eager.name, "eager");
    EXPECT_TRUE(compare(eager.bind(inputs)()[kOut], attention_reference(problem, inputs)[kOut],
                        kAttentionTolerance)
                    .ok())
        << problem.key();
  }
}

TEST(AttentionReference, GivesARowWithNoKeysZerosAndAnInfiniteLse) {
  const Problem problem = attention_problem({{"causal", 1}, {"kv_len", 20}, {"lse", 1}});
  const Tensors outputs = attention_reference(problem, attention_inputs(problem));
  EXPECT_EQ(outputs[kOut].select(1, 0).abs().max().item<double>(), 0);
  EXPECT_TRUE(outputs[kLse].select(2, 0).eq(-HUGE_VAL).all());
  EXPECT_TRUE(fixture::is_finite(outputs[kLse].slice(2, 1)));
}

TEST(AttentionInputs, FollowTheirSeedAndLayout) {
  const Problem problem = attention_problem({});
  const Tensors plain = attention_inputs(problem, {.seed = 4});
  const Tensors fused = attention_inputs(problem, {.fused_qkv = true, .seed = 4});
  EXPECT_TRUE(fused[kV].equal(plain[kV]));
  EXPECT_EQ(fused[kV].stride(1), 3 * plain[kV].stride(1));
  EXPECT_FALSE(attention_inputs(problem, {.seed = 5})[kV].equal(plain[kV]));
  // Normal times 1 to 4 has the variance (1 + 4 + 9 + 16) / 4.
  EXPECT_NEAR(fixture::mean_along(plain[kQ].to(Type::fp32).square().flatten(), 0).item<double>(),
              7.5, 0.5);
}

// To nearest, and a tie to even.
float bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

TEST(RotaryReference, RoundsEveryProductAndSum) {
  for (const std::int64_t interleaved : {0, 1}) {
    const Problem problem = rotary_problem({{"interleaved", interleaved}});
    const Tensors inputs = rotary_inputs(problem);
    const Tensor output = rotary_reference(problem, inputs)[rotary::kKOut];
    const auto at_token = [](const Tensor& tensor, std::int64_t channel) {
      return (tensor.dim() == 4 ? tensor[1] : tensor)[3][0][channel].item<float>();
    };
    for (std::int64_t pair = 0; pair < 16; ++pair) {
      const std::int64_t first = interleaved != 0 ? 2 * pair : pair;
      const std::int64_t second = first + (interleaved != 0 ? 1 : 16);
      const float a = at_token(inputs[rotary::kK], first);
      const float b = at_token(inputs[rotary::kK], second);
      const float cos = at_token(inputs[rotary::kCos], pair);
      const float sin = at_token(inputs[rotary::kSin], pair);
      EXPECT_EQ(at_token(output, first), bf16(bf16(a * cos) - bf16(b * sin)));
      EXPECT_EQ(at_token(output, second), bf16(bf16(a * sin) + bf16(b * cos)));
    }
    EXPECT_TRUE(output.slice(3, 32).equal(inputs[rotary::kK].slice(3, 32)));
  }
}

TEST(RandomTensors, HaveTheirMomentsAndKeepToTheirRange) {
  Random random(1);
  const auto mean = [](const Tensor& values) {
    return fixture::mean_along(values, 0).item<double>();
  };
  const Tensor normal = random.normal({200'000}, {Type::fp64});
  EXPECT_NEAR(mean(normal), 0, 0.01);
  EXPECT_NEAR(mean(normal.square()), 1, 0.01);
  EXPECT_NEAR(mean(normal.square().square()), 3, 0.1);
  EXPECT_NEAR(mean(normal.slice(0, 1).mul(normal.slice(0, 0, -1))), 0, 0.01);
  EXPECT_NEAR(mean(normal.mul(random.normal({200'000}, {Type::fp64}))), 0, 0.01);
  const Tensor dice = random.uniform({60'000}, -2, 4, {Type::int32});
  for (int face = -2; face < 4; ++face) EXPECT_NEAR(dice.eq(face).sum().item<int>(), 10'000, 400);
  const Tensor coarse = random.uniform({10'000}, 1, 2, {Type::bf16});
  EXPECT_TRUE(coarse.ge(1).logical_and_(coarse.lt(2)).all());
}

TEST(LibTorch, AFailureSaysWhy) {
  torch::hold_stderr();
  EXPECT_THAT(
      [] { (void)torch::arange(0, 6).view(Sizes{4}); },
      testing::ThrowsMessage<torch::Failure>(testing::HasSubstr("invalid for input of size 6")));
}

TEST(Compare, JudgesEachElement) {
  const auto values = [](double a, double b) { return fixture::numbers({a, b}, Type::fp32); };
  constexpr Tolerance kTolerance{.rtol = 0.02, .atol = 0.02};
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Comparison near = compare(values(0, 10.125), values(0, 10), kTolerance);
  EXPECT_TRUE(near.ok());
  EXPECT_EQ(near.absmax, 0.125);
  EXPECT_EQ(near.mae, 0.0625);
  EXPECT_EQ(compare(values(0.03, 10), values(0, 10), kTolerance).mismatches, 1);
  EXPECT_EQ(compare(values(std::nan(""), kInfinity), values(0, 1), kTolerance).mismatches, 2);
  EXPECT_TRUE(compare(values(1, -kInfinity), values(1, -kInfinity), kTolerance).ok());
  EXPECT_EQ(compare(values(-0.0, 1), values(0, 1), {}).mismatches, 1);
}

}  // namespace
}  // namespace tilewright::worker
