// The variants' hooks, and separate head sizes, on every 16-bit template.
#include <fmt/core.h>

#include <cmath>

#include "gpu/rig.h"
#include "libtorch/dispatcher.h"
#include "ops/attention/user_variant.h"
#include "worker/attention/attention.h"

namespace tilewright {
namespace {

using attention::kK, attention::kOut, attention::kQ, attention::kSinks, attention::kV;
using worker::Tensors;

class Seam : public GpuTest, public testing::WithParamInterface<std::string> {
 protected:
  void pose(const std::string& keys) {
    problem = fixture::problem(
        fmt::format("attention heads=4 kv_heads=2 head_dim=64 precision={} {}", GetParam(), keys));
    inputs = worker::attention_inputs(problem, drawn());
  }

  Problem problem;
  Tensors inputs;
};

// Few queries have their keys split, and many tiles are cut, yet a sink must count once.
TEST_P(Seam, ASinkCountsOnceInEachRow) {
  pose("sinks=1 lse=1 seq_len=1");
  const Candidates candidates = every_template(problem);
  const int heads = is_emulated() ? 6 : 150;
  for (const std::string& sizes :
       {std::string("batch=2 seq_len=3 kv_len=700"),
        fmt::format("seq_len=190 kv_len=400 heads={} kv_heads={}", heads, heads / 2)}) {
    pose("sinks=1 lse=1 " + sizes);
    expect_reference(candidates, problem, inputs);
  }
}

TEST_P(Seam, SinksOfAnySizeAndEitherTypeMeetSoftcapAndBlindRows) {
  pose("sinks=1 softcap=1 lse=1 causal=1 seq_len=70 kv_len=50");
  const Candidates candidates = every_template(problem);
  inputs.scalars[attention::kSoftcap] = 2;
  inputs[kSinks][0].fill_(-INFINITY);
  inputs[kSinks][1].fill_(1000);
  inputs[kSinks][2].fill_(-1000);
  expect_reference(candidates, problem, inputs);
  inputs[kSinks] = inputs[kSinks].to(Type::bf16);
  expect_reference(candidates, problem, inputs);
}

TEST_P(Seam, ValuesHaveAHeadSizeOfTheirOwn) {
  for (const char* keys :
       {"head_dim=192 head_dim_v=128 causal=1", "head_dim=40 head_dim_v=136 page_size=16"}) {
    pose(fmt::format("seq_len=5 kv_len=300 {}", keys));
    const Candidates candidates = every_template(problem);
    expect_reference(candidates, problem, inputs);
    pose(fmt::format("seq_len=140 kv_len=200 {}", keys));
    expect_reference(candidates, problem, inputs);
  }
}

// Each of its indexes changes the result.
constexpr const char* kOwnVariant = R"(
// tensor: fp32 1
// scalar: 3
struct Function : Variant {
  static constexpr bool kChangesScores = true, kHidesKeys = true;
  struct Row {
    RowIndex at;
    float slope;
  };
  static DEVICE Row prepare(RowIndex at, const Arguments& arguments) {
    return {at, arguments.tensors[0].at<float>(at.head)};
  }
  static DEVICE float score(Score score, Row row, int key, const Arguments&) {
    return score.value() + row.slope * (key - row.at.query);
  }
  static DEVICE bool is_visible(Row row, int key, const Arguments& arguments) {
    return (key + row.at.query + row.at.batch) % arguments.scalars[0].as_int != 0;
  }
};
)";

Tensor own_variant_by_definition(const Tensors& inputs) {
  const auto wide = [&](attention::Slot slot) { return inputs[slot].to(Type::fp64); };
  const torch::Device device = inputs.device();
  const Tensor key = torch::arange(0, 150, device);
  const Tensor query = torch::arange(0, 70, device).unsqueeze(1);
  const Tensor out = wide(kQ).mul(0);
  for (int row = 0; row < 2 * 4; ++row) {
    const int batch = row / 4, head = row % 4;
    const Tensor scores = torch::call("mm", wide(kQ)[batch].select(1, head),
                                      wide(kK)[batch].select(1, head / 2).transpose(0, 1));
    scores.mul_(0.125).add_(key.sub(query).to(Type::fp64).mul(0.01 * (head + 1)));
    scores.masked_fill_(torch::call("remainder.Tensor", key.add(query).add(batch),
                                    torch::full({1}, 3, key.options()))
                            .eq(0),
                        -INFINITY);
    out[batch].select(1, head).copy_(torch::call("mm", torch::call("softmax.int", scores, -1),
                                                 wide(kV)[batch].select(1, head / 2)));
  }
  return out;
}

TEST_P(Seam, HooksKnowWhereEachScoreStands) {
  pose("batch=2 seq_len=70 kv_len=150 variant=" + attention::add_variant(kOwnVariant).name);
  inputs[attention::kUserTensors] = torch::arange(1, 5, device()).to(Type::fp32).mul(0.01);
  Tensors expected;
  expected[kOut] = own_variant_by_definition(inputs);
  for (const Candidate& candidate : every_template(problem)) {
    SCOPED_TRACE(candidate.config.key());
    expect_attention(attend(candidate, problem, inputs), expected);
  }
  // The emulator runs no cubin, which the plain kernel that includes the variant comes as.
  if (!is_emulated()) expect_attention(worker::attention_reference(problem, inputs), expected);
}

INSTANTIATE_TEST_SUITE_P(Attention, Seam, testing::Values("exact", "relaxed"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace tilewright
