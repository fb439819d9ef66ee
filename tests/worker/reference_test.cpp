#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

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
    const auto wide = [&](std::size_t slot) {
      return inputs[slot].to(at::kDouble).transpose(1, 2);
    };
    const at::Tensor expected =
        at::scaled_dot_product_attention(wide(kQ), wide(kK), wide(kV), {}, 0, causal != 0, {}, true)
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
  EXPECT_TRUE(outputs[kLse].select(2, 0).isneginf().all().item<bool>());
  EXPECT_TRUE(outputs[kLse].slice(2, 1).isfinite().all().item<bool>());
}

TEST(AttentionInputs, FollowTheirSeedAndLayout) {
  const Problem problem = attention_problem({});
  const Tensors plain = attention_inputs(problem, {.seed = 4});
  const Tensors fused = attention_inputs(problem, {.fused_qkv = true, .seed = 4});
  EXPECT_TRUE(fused[kV].equal(plain[kV]));
  EXPECT_EQ(fused[kV].stride(1), 3 * plain[kV].stride(1));
  EXPECT_FALSE(attention_inputs(problem, {.seed = 5})[kV].equal(plain[kV]));
  // Normal times 1 to 4 has the variance (1 + 4 + 9 + 16) / 4.
  EXPECT_NEAR(plain[kQ].to(at::kFloat).square().mean().item<double>(), 7.5, 0.5);
}

TEST(RotaryReference, RoundsEveryProductAndSum) {
  for (const std::int64_t interleaved : {0, 1}) {
    const Problem problem = rotary_problem({{"interleaved", interleaved}});
    const Tensors inputs = rotary_inputs(problem);
    const at::Tensor output = rotary_reference(problem, inputs)[rotary::kKOut];
    const auto at_token = [](const at::Tensor& tensor, std::int64_t channel) {
      return (tensor.dim() == 4 ? tensor[1] : tensor)[3][0][channel].item<c10::BFloat16>();
    };
    for (std::int64_t pair = 0; pair < 16; ++pair) {
      const std::int64_t first = interleaved != 0 ? 2 * pair : pair;
      const std::int64_t second = first + (interleaved != 0 ? 1 : 16);
      const c10::BFloat16 a = at_token(inputs[rotary::kK], first);
      const c10::BFloat16 b = at_token(inputs[rotary::kK], second);
      const c10::BFloat16 cos = at_token(inputs[rotary::kCos], pair);
      const c10::BFloat16 sin = at_token(inputs[rotary::kSin], pair);
      EXPECT_EQ(at_token(output, first).x, (a * cos - b * sin).x);
      EXPECT_EQ(at_token(output, second).x, (a * sin + b * cos).x);
    }
    EXPECT_TRUE(output.slice(3, 32).equal(inputs[rotary::kK].slice(3, 32)));
  }
}

TEST(Compare, JudgesEachElement) {
  const auto values = [](double a, double b) { return at::tensor({a, b}).to(at::kFloat); };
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
