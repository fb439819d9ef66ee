// What serving engines ask of attention: uneven batches, FP8 caches, wide heads and equal bits.
#include <fmt/core.h>

#include "gpu/rig.h"
#include "worker/attention/attention.h"

namespace tilewright {
namespace {

using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
using worker::Tensors;

class Serving : public GpuTest {
 protected:
  static Problem posed(const std::string& keys) { return fixture::problem("attention " + keys); }

  // Each template's default, and where it has a plan, the first config with one.
  Candidates candidates_for(const Problem& problem) {
    std::vector<Request> requests = defaults_of_templates(problem);
    const Config own = op().default_config(problem, gpu());
    if (std::ranges::count(requests, own, &Request::config) == 0)
      requests.push_back({problem, own});
    std::set<std::string> planned;
    for (const Request& request : std::vector(requests)) {
      for (const Config& config : op().legal_configs(request.problem, gpu())) {
        const bool has_plan = config.parameters.contains("balanced") && config.at("balanced") == 1;
        if (has_plan && planned.insert(config.template_name).second)
          requests.push_back({request.problem, config});
      }
    }
    return load(requests);
  }

  void expect_right(const std::string& keys) {
    const Problem problem = posed(keys);
    expect_reference(candidates_for(problem), problem, worker::attention_inputs(problem, drawn()));
  }

  [[nodiscard]] Tensors with_lengths(const Problem& problem,
                                     const std::vector<int>& lengths) const {
    Tensors inputs = worker::attention_inputs(problem, drawn());
    for (const Slot slot : {kK, kV}) {
      if (inputs[slot].defined()) inputs[slot].masked_fill_(inputs[slot].isnan(), 0.25);
    }
    inputs[kKvLens] = torch::int32_tensor(lengths, device());
    return inputs;
  }
};

TEST_F(Serving, OnePlanServesAnySpreadOfLengths) {
  const Problem problem = posed(
      "batch=6 seq_len=2 kv_len=1500 heads=6 kv_heads=2 head_dim=32 "
      "causal=1 kv_lens=1 lse=1 sinks=1");
  const Candidates candidates = candidates_for(problem);
  for (const std::vector<int>& lengths :
       std::vector<std::vector<int>>{{1500, 3, 0, 70, 1, 129},
                                     {0, 0, 0, 0, 0, 0},
                                     {0, 0, 0, 0, 0, 1499},
                                     {640, 640, 640, 640, 640, 640}}) {
    expect_reference(candidates, problem, with_lengths(problem, lengths));
  }
}

TEST_F(Serving, ASmallBatchPlansForItself) {
  const Problem problem =
      posed("batch=2 seq_len=1 kv_len=2000 heads=2 kv_heads=1 head_dim=32 kv_lens=1 lse=1");
  std::vector<Request> requests;
  for (const Config& config : op().legal_configs(problem, gpu())) {
    if (requests.empty() && config.template_name == "decode" && config.at("fill") == 8)
      requests.push_back({problem, config});
  }
  const Candidates candidates = load(requests);
  for (const std::vector<int>& lengths :
       std::vector<std::vector<int>>{{5, 2000}, {0, 0}, {1300, 900}})
    expect_reference(candidates, problem, with_lengths(problem, lengths));
}

TEST_F(Serving, AnOwnPlanTakesMoreSequencesThanAWarpHasLanes) {
  const std::string keys =
      "batch=100 seq_len=1 kv_len=600 heads=2 kv_heads=1 head_dim=32 kv_lens=1";
  expect_right(keys);
  expect_right(keys + " deterministic=1");
}

TEST_F(Serving, AStepMayMixPromptsAndDecoding) {
  expect_right(
      "batch=5 seq_len=90 kv_len=1200 heads=4 kv_heads=2 head_dim=32 causal=1 packed=1 "
      "total_tokens=130 total_kv_tokens=1900 lse=1");
  expect_right(
      "batch=4 seq_len=70 kv_len=900 heads=3 kv_heads=3 head_dim=32 causal=1 packed=1 "
      "total_tokens=73 page_size=16 window=700");
  expect_right("batch=4 seq_len=1 kv_len=1100 heads=2 kv_heads=1 head_dim=32 key_mask=1");
}

TEST_F(Serving, APlanTakesMoreSequencesThanFitOnTheChip) {
  const Problem problem = posed("batch=1100 seq_len=1 kv_len=300 heads=1 head_dim=8 kv_lens=1");
  std::vector<int> lengths(1100, 1);
  lengths[1050] = 300;
  const Config config =
      op().default_config(posed("seq_len=1 kv_len=999 heads=1 head_dim=8 kv_lens=1"), gpu());
  expect_reference(load({{problem, config}}), problem, with_lengths(problem, lengths));
}

TEST_F(Serving, ADraftTreesMaskMeetsPagesAndLengths) {
  expect_right(
      "batch=3 seq_len=7 kv_len=700 heads=4 kv_heads=2 head_dim=32 mask=bool page_size=16");
}

TEST_F(Serving, PagesHaveAnySize) {
  for (const int page : {1, 7, 48})
    expect_right(
        fmt::format("batch=2 seq_len=20 kv_len=330 heads=2 head_dim=32 page_size={}", page));
}

TEST_F(Serving, AnFp8CacheIsReadExactly) {
  expect_right("batch=2 seq_len=3 kv_len=400 heads=4 kv_heads=2 head_dim=128 fp8_cache=1 lse=1");
  expect_right(
      "batch=3 seq_len=40 kv_len=400 heads=2 head_dim=80 head_dim_v=48 fp8_cache=1 "
      "dtype=fp16 causal=1 page_size=5 softcap=1");
}

TEST_F(Serving, EveryFp8CodeHasItsValue) {
  for (const char* dtype : {"bf16", "fp16"}) {
    const Problem problem =
        posed(fmt::format("seq_len=1 kv_len=1 heads=1 head_dim=256 fp8_cache=1 dtype={}", dtype));
    Tensors inputs = worker::attention_inputs(problem, drawn());
    inputs[kV] =
        torch::arange(0, 256, device()).to(Type::uint8).view(Type::fp8).view({1, 1, 1, 256});
    inputs[kVScale].fill_(1);
    const Tensor expected = inputs[kV].to(inputs[kQ].type());
    const Tensor out =
        attend(load({{problem, op().default_config(problem, gpu())}})[0], problem, inputs)[kOut];
    EXPECT_TRUE(out.isnan().equal(expected.isnan()));
    EXPECT_EQ(out.eq(expected).sum().item<int>(), 254);
  }
}

TEST_F(Serving, LatentAttentionReadsItsValuesFromTheKeys) {
  const std::string latent = "kv_heads=1 head_dim=576 head_dim_v=512 shared_kv=1 ";
  expect_right(latent + "batch=1 seq_len=1 kv_len=600 heads=16 lse=1");
  expect_right(latent + "batch=3 seq_len=2 kv_len=400 heads=8 causal=1 page_size=16 dtype=fp16");
  expect_right(latent + "batch=2 seq_len=1 kv_len=130 heads=128 page_size=16 lse=1");
  expect_right(latent + "batch=2 seq_len=1 kv_len=100 heads=4 fp8_cache=1");
  expect_right("seq_len=2 kv_len=300 heads=64 kv_heads=1 head_dim=384 shared_kv=1 kv_lens=1");
  expect_right("seq_len=20 kv_len=99 heads=2 head_dim=96 head_dim_v=64 shared_kv=1 mask=additive");
}

TEST_F(Serving, HeadsOfAnyPairOfSizes) {
  expect_right("seq_len=70 kv_len=90 heads=1 head_dim=512 causal=1 sinks=1");
  expect_right("seq_len=30 kv_len=70 heads=2 head_dim=40 head_dim_v=328 mask=bool lse=1");
  expect_right("seq_len=30 kv_len=70 heads=1 head_dim=400 head_dim_v=24");
}

TEST_F(Serving, BadLengthsAndPagesSpareTheOtherSequences) {
  const Problem problem = posed("batch=4 seq_len=1 kv_len=640 heads=2 head_dim=32 page_size=16");
  const Tensors inputs = with_lengths(problem, {640, 640, 600, 0});
  const Tensor expected = worker::attention_reference(problem, inputs)[kOut];
  Tensors spoiled = inputs;
  spoiled[kKvLens] = torch::int32_tensor({INT32_MAX, 640, 600, INT32_MIN}, device());
  spoiled[kBlockTable] = inputs[kBlockTable].clone();
  spoiled[kBlockTable][1].slice(0, 0, 40, 2).fill_(1 << 30);
  spoiled[kBlockTable][1].slice(0, 1, 40, 4).fill_(-(1 << 30));
  for (const Candidate& candidate : candidates_for(problem)) {
    const Tensor out = attend(candidate, problem, spoiled)[kOut];
    for (const int sequence : {0, 2, 3}) {
      EXPECT_TRUE(
          worker::compare(out[sequence], expected[sequence], worker::kAttentionTolerance).ok())
          << candidate.config.key();
    }
  }
}

TEST_F(Serving, ADeterministicSequenceIsBlindToItsBatchMates) {
  for (const char* keys : {"kv_lens=1", "", "kv_lens=1 head_dim_v=264"}) {
    const Problem problem = posed(fmt::format(
        "batch=4 seq_len=2 kv_len=1100 heads=4 kv_heads=2 head_dim=32 causal=1 deterministic=1 {}",
        keys));
    const Tensors all = problem.flag("kv_lens") ? with_lengths(problem, {30, 1100, 800, 0})
                                                : worker::attention_inputs(problem, drawn());
    Tensors alone = all;
    for (const Slot slot : {kQ, kK, kV, kKvLens}) {
      if (all[slot].defined()) alone[slot] = all[slot].narrow(0, 2, 1);
    }
    for (const Slot slot : {kK, kV}) {
      if (problem.flag("kv_lens")) alone[slot] = alone[slot].narrow(1, 0, 801);
    }
    const Candidates candidates = candidates_for(problem);
    expect_reference(candidates, problem, all);
    for (const Candidate& candidate : candidates) {
      EXPECT_TRUE(same_bits(attend(candidate, problem, all)[kOut][2],
                            attend(candidate, problem, alone)[kOut][0]))
          << candidate.config.key();
    }
  }
  expect_right(
      "batch=5 seq_len=40 kv_len=1200 heads=4 kv_heads=2 head_dim=32 causal=1 packed=1 "
      "total_tokens=46 total_kv_tokens=4000 deterministic=1");
}

TEST_F(Serving, EveryConfigOfAWideHeadIsRight) {
  const Problem problem = posed(
      "batch=5 seq_len=1 kv_len=3000 heads=128 kv_heads=1 head_dim=576 head_dim_v=512 shared_kv=1 "
      "page_size=64");
  expect_reference(every_config(problem), problem, worker::attention_inputs(problem, drawn()));
}

TEST_F(Serving, LargeRandomBatchesMeetTheReference) {
  fixture::Dice dice(19);
  for (int round = 0; round < 10; ++round) {
    const int kv_heads = dice.between(1, 8), batch = dice.between(2, 70);
    const int seq_len = dice.among<int>({1, 3, 300}), kv_len = dice.between(400, 6000);
    std::string keys = fmt::format(
        "batch={} seq_len={} kv_len={} heads={} kv_heads={} head_dim={} causal=1 page_size={}",
        batch, seq_len, kv_len, kv_heads * dice.between(1, 6), kv_heads, dice.among<int>({64, 128}),
        dice.among<int>({1, 16, 64}));
    for (const char* option : {"window=900", "lse=1", "fp8_cache=1", "deterministic=1"}) {
      if (dice.one_in(3)) keys += fmt::format(" {}", option);
    }
    if (seq_len > 3)
      keys += fmt::format(" packed=1 total_tokens={}", batch + dice.between(300, 500));
    expect_right(keys);
  }
}

}  // namespace
}  // namespace tilewright
