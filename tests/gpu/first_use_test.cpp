#include "runtime/first_use_check.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "gpu/rig.h"
#include "ops/attention/attention.h"
#include "ops/attention/user_variant.h"
#include "ops/rotary/rotary.h"
#include "support/scratch_folder.h"

namespace tilewright {
namespace {

using testing::HasSubstr;

// A right kernel, made wrong by a change to its arguments.
class Misled final : public Plan {
 public:
  Misled(const Plan& plan, void (*change)(Arguments&)) : plan_(&plan), change_(change) {}

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& arguments) const override {
    return plan_->scratch_bytes(changed(arguments));
  }
  void launch(const Arguments& arguments, Scratch scratch, CUstream stream) const override {
    plan_->launch(changed(arguments), scratch, stream);
  }

 private:
  [[nodiscard]] Arguments changed(Arguments arguments) const {
    change_(arguments);
    return arguments;
  }

  const Plan* plan_;
  void (*change_)(Arguments&);
};

class FirstUse : public GpuTest {
 protected:
  // Each call names another cubin, so no verdict is reused.
  std::string objection(const Plan& plan, const Problem& problem, const Config& config) {
    return FirstUseCheck(gpu(), cache).objection(plan, problem, config, std::to_string(++cubins));
  }

  // The best guess of each template.
  void expect_to_pass(const std::vector<std::string>& problems) {
    std::vector<Request> requests;
    for (const std::string& text : problems) {
      const Problem problem = fixture::problem(text);
      std::set<std::string> seen;
      for (const Config& config : find_op(problem.op).legal_configs(problem, gpu())) {
        const std::string_view precision = find_op(problem.op).precision(config);
        if (seen.insert(config.template_name + std::string(precision)).second) {
          requests.push_back({problem, config});
        }
      }
    }
    const Candidates candidates = load(requests);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      const auto& [problem, config] = requests[i];
      EXPECT_EQ(objection(*candidates[i].plan, problem, config), "") << config.key();
    }
  }

  Candidate usual(const Problem& problem) const {
    return std::move(load({{problem, find_op(problem.op).default_config(problem, gpu())}}).front());
  }

  ScratchFolder folder;
  cuda::CubinCache cache{folder.path()};
  int cubins = 0;
};

TEST_F(FirstUse, RightKernelsPassWithEachFeature) {
  expect_to_pass(
      {"attention seq_len=999 heads=2 head_dim=24 causal=1 top_left=1 key_mask=1 lse=1",
       "attention seq_len=1 kv_len=999 heads=6 kv_heads=2 head_dim=72 page_size=16 dtype=fp16",
       ("attention batch=2 seq_len=9 heads=1 head_dim=32 packed=1 total_tokens=11 window=5 "
        "causal=1 softcap=1 sinks=1 lse=1 head_dim_v=48"),
       "rotary seq_len=9 heads=3 kv_heads=1 head_dim=64 rotary_dim=16 position_ids=1 in_place=1",
       "rotary seq_len=9 heads=3 kv_heads=1 head_dim=64 rotary_dim=16 norm=layer across_heads=1",
       "rotary seq_len=9 heads=3 head_dim=64 rotary_dim=32 norm=rms complex_tables=1 in_place=1",
       "rotary seq_len=9 heads=1 kv_heads=0 head_dim=600 rotary_dim=0 norm=rms rounds_twice=1",
       ("rotary seq_len=9 heads=2 head_dim=32 rotary_dim=16 dtype=fp16 interleaved=1 fp32_tables=1 "
        "wide_tables=1")});
}

TEST_F(FirstUse, RightKernelsPassOnCaches) {
  expect_to_pass(
      {"attention seq_len=1 heads=4 kv_heads=2 head_dim=32 fp8_cache=1 page_size=3",
       "attention seq_len=1 heads=2 kv_heads=1 head_dim=272 head_dim_v=264 shared_kv=1 "
       "deterministic=1",
       "rotary seq_len=9 heads=2 head_dim=32 rotary_dim=8 append=1 fp8_cache=1 head_dim_v=24",
       "rotary seq_len=9 heads=2 head_dim=32 rotary_dim=8 append=1 fp8_cache=1 norm=rms "
       "across_heads=1"});
}

TEST_F(FirstUse, RightKernelsPassWithDensityAndAWrongChoiceFails) {
  const std::string keys = "attention seq_len=999 heads=1 head_dim=64 density=1 ";
  expect_to_pass({keys + "key_mask=1 block_n=64 dtype=fp16", keys + "precision=int8"});
  const Problem problem = fixture::problem(keys);
  const Candidate right = usual(problem);
  const Misled wrong(*right.plan,
                     [](Arguments& call) { call.scalars[attention::kDenseTokens] = 0; });
  EXPECT_NE(objection(wrong, problem, right.config), "");
}

TEST_F(FirstUse, RightKernelsPassWithMasksAndAUsersVariant) {
  const std::string variant = attention::add_variant(R"(
    // tensor: bf16 2
    // tensor: any 1
    // scalar: 5
    struct Function : Variant {
      static constexpr bool kChangesScores = true, kHidesKeys = true;
      static DEVICE float score(Score score, RowIndex at, int key, const Arguments& given) {
        return score.value() + 9 * widen<Half::bf16>(given.tensors[0].at<u16>(at.query, key));
      }
      static DEVICE bool is_visible(RowIndex at, int key, const Arguments& given) {
        return (key + given.tensors[1].at<u8>(at.head)) % given.scalars[0].as_int != 0;
      }
    };)")
                                  .name;
  expect_to_pass({"attention seq_len=999 heads=2 head_dim=32 mask=additive dtype=fp16 lse=1",
                  "attention seq_len=1 heads=4 kv_heads=2 head_dim=32 mask=bool block_mask=1",
                  ("attention seq_len=1 heads=4 kv_heads=2 head_dim=32 block_lists=1 block_n=32 "
                   "variant=" +
                   variant)});
}

TEST_F(FirstUse, RightGradientsPassAndWrongOnesFail) {
  expect_to_pass({("attention_backward batch=2 seq_len=9 heads=2 kv_heads=1 head_dim=32 packed=1 "
                   "total_tokens=11 window=5 causal=1 softcap=1 sinks=1 lse=1 dropout=1"),
                  ("attention_backward seq_len=9 heads=1 head_dim=24 window=5 mask=additive "
                   "mask_grad=1 key_mask=1"),
                  "attention seq_len=1 heads=4 head_dim=32 dropout=1",
                  "rotary_backward seq_len=9 heads=3 head_dim=48 rotary_dim=16 wide_tables=1",
                  ("rotary_backward seq_len=9 heads=3 kv_heads=1 head_dim=32 rotary_dim=8 "
                   "norm=layer across_heads=1 complex_tables=1 interleaved=1 position_ids=1")});
  const Problem problem =
      fixture::problem("attention_backward seq_len=9 heads=1 head_dim=32 window=5");
  const auto [config, plan] = usual(problem);
  const Misled wrong(
      *plan, [](Arguments& call) { call.scalars[attention::kScale] = 1.04 / std::sqrt(32); });
  EXPECT_THAT(objection(wrong, problem, config), HasSubstr("dq misses"));
}

TEST_F(FirstUse, AMaskThatIsReadAtTheWrongPlaceFails) {
  const Problem problem = fixture::problem("attention seq_len=1 heads=4 head_dim=64 mask=bool");
  const auto [config, plan] = usual(problem);
  const Misled wrong(*plan, [](Arguments& call) { --call.tensors[attention::kMask].strides[2]; });
  EXPECT_THAT(objection(wrong, problem, config), HasSubstr("out misses"));
}

TEST_F(FirstUse, EveryClassAndHeadSizePasses) {
  expect_to_pass(
      {"attention seq_len=4096 heads=24 head_dim=128 precision=int8_fp8",
       "attention seq_len=4096 heads=8 kv_heads=2 head_dim=64 causal=1 precision=int8_fp8",
       "attention seq_len=4096 heads=8 head_dim=64 key_mask=1 dtype=fp16 precision=int8_fp8",
       "attention seq_len=4096 heads=8 head_dim=128 mask=additive lse=1 precision=int8_fp8",
       ("attention seq_len=4096 heads=8 head_dim=128 density=1 block_m=64 block_n=64 "
        "precision=int8_fp8"),
       "attention seq_len=4096 heads=8 head_dim=64 packed=1 total_tokens=4096 precision=int8_fp8",
       "attention seq_len=4096 heads=8 head_dim=256 causal=1 precision=relaxed",
       "attention seq_len=4096 heads=8 head_dim=8 window=77 precision=relaxed",
       ("attention batch=3 seq_len=900 heads=71 kv_heads=1 head_dim=64 packed=1 total_tokens=999 "
        "page_size=256 causal=1 precision=relaxed")});
}

TEST_F(FirstUse, AttentionThatIsSlightlyWrongFails) {
  using attention::kK, attention::kOut, attention::kQ, attention::kV;
  const Problem problem = fixture::problem("attention seq_len=1 kv_len=99 heads=4 head_dim=64");
  const auto [config, plan] = usual(problem);
  for (const auto change : std::initializer_list<void (*)(Arguments&)>{
           [](Arguments& call) { --call.tensors[kK].shape[1], --call.tensors[kV].shape[1]; },
           [](Arguments& call) { --call.tensors[kQ].shape[1], --call.tensors[kOut].shape[1]; },
           [](Arguments& call) { call.scalars[attention::kScale] = 1.03 / 8; }}) {
    EXPECT_THAT(objection(Misled(*plan, change), problem, config), HasSubstr("out misses"));
  }
}

TEST_F(FirstUse, GradientsPassUnderSteepOrUndefinedFunctionsButNotAWrongScale) {
  const auto with = [](const std::string& score, const char* slope, const char* keys) {
    const std::string function = fmt::format(R"(
      // tensor: fp32 1
      struct Function : Variant {{
        static constexpr bool kChangesScores = true;
        static DEVICE float score(Score s, RowIndex at, int key, const Arguments& arguments) {{
          const float own = arguments.tensors[0].at<float>(at.query);
          return {};
        }}
        static DEVICE float slope(Score, RowIndex, int, const Arguments&) {{ return {}; }}
      }};)",
                                             score, slope);
    return fmt::format("attention_backward seq_len=9 heads=1 head_dim=32 {} variant={}", keys,
                       attention::add_variant(function).name);
  };
  expect_to_pass({with("s.value() + own * (key - at.query)", "1", "block_lists=1 dtype=fp16"),
                  with("60 * s.value() + logf(own + 1.5f)", "60", "window=5")});
  const Problem problem = fixture::problem(with("s.value() + own", "1", "window=5"));
  const auto [config, plan] = usual(problem);
  const Misled wrong(
      *plan, [](Arguments& call) { call.scalars[attention::kScale] = 1.06 / std::sqrt(32); });
  EXPECT_THAT(objection(wrong, problem, config), HasSubstr("dq misses"));
}

TEST_F(FirstUse, AVariantWithOtherArgumentsFails) {
  const Problem problem =
      fixture::problem("attention seq_len=1 heads=4 head_dim=64 softcap=1 sinks=1");
  const auto [config, plan] = usual(problem);
  for (const auto change : std::initializer_list<void (*)(Arguments&)>{
           [](Arguments& call) { call.scalars[attention::kSoftcap] = 1000; },
           [](Arguments& call) { call.tensors[attention::kSinks].dtype = DType::bf16; }}) {
    EXPECT_THAT(objection(Misled(*plan, change), problem, config), HasSubstr("out misses"));
  }
}

TEST_F(FirstUse, AVerdictIsKeptForItsCubinAlone) {
  const Problem problem = fixture::problem("rotary seq_len=9 heads=2 head_dim=32 rotary_dim=16");
  const auto [config, plan] = usual(problem);
  const Misled wrong(
      *plan, [](Arguments& call) { call.tensors[rotary::kSin] = call.tensors[rotary::kCos]; });
  FirstUseCheck check(gpu(), cache);
  EXPECT_THAT(check.objection(wrong, problem, config, "one"), HasSubstr("misses the reference"));
  EXPECT_NE(FirstUseCheck(gpu(), cache).objection(*plan, problem, config, "one"), "");
  EXPECT_EQ(check.objection(*plan, problem, config, "another"), "");
}

}  // namespace
}  // namespace tilewright
