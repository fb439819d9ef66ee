#include "worker/session.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "formats/suite.h"
#include "ops/registry.h"
#include "worker/attention/attention.h"
#include "worker/rotary/rotary.h"
#include "worker/timing.h"

namespace tilewright::worker {
namespace {

using testing::HasSubstr;

// Runs the op's reference on the CPU, and then does the harm that stands in place of its cubin.
class CpuPlan final : public Plan {
 public:
  CpuPlan(Problem problem, std::string flaw)
      : problem_(std::move(problem)), flaw_(std::move(flaw)) {
    if (flaw_ == "cannot_load") throw Error(ErrorKind::device, "no block fits");
  }

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& /*arguments*/) const override {
    return 4;
  }

  void launch(const Arguments& arguments, Scratch scratch, CUstream /*stream*/) const override {
    Tensors tensors;
    for (std::size_t slot = 0; slot < Arguments::kMaxTensors; ++slot) {
      const TensorView& view = arguments.tensors.at(slot);
      const auto rank = static_cast<std::size_t>(view.rank);
      if (rank == 0) continue;
      tensors[slot] =
          torch::from_blob(view.data, {view.shape.data(), view.shape.data() + rank},
                           {view.strides.data(), view.strides.data() + rank}, type_of(view.dtype));
    }
    const Harness& harness = find_harness(problem_.op);
    const Tensors results = harness.reference(problem_, tensors, false);
    for (const Output& output : harness.outputs(problem_)) {
      const std::int64_t rows = results[output.slot].size(1) - (flaw_ == "skips_last_row" ? 1 : 0);
      const Tensor written = tensors[output.slot].narrow(1, 0, rows);
      written.copy_(results[output.slot].narrow(1, 0, rows));
      if (flaw_ == "one_percent_off") written.mul_(1.01);
      if (flaw_ == "a_little_off") written.mul_(1.008);
      if (flaw_ == "two_percent_off") written.mul_(1.02);
      if (flaw_ == "zeroes_a_row") written[0][7][0].zero_();
      if (flaw_ == "minds_the_layout" && tensors[0].stride(1) < tensors[0].stride(2))
        written.mul_(-1);
      if (flaw_ == "trusts_scratch")
        written.add_(*reinterpret_cast<const float*>(scratch.take(4, 4)));
      if (flaw_ == "writes_anywhere") written.zero_();
    }
    if (flaw_ == "writes_anywhere") tensors[0].zero_();
  }

 private:
  Problem problem_;
  std::string flaw_;
};

class SessionTest : public testing::Test {
 protected:
  std::vector<Outcome> serve(const std::vector<std::string>& flaws, const Method& method = {}) {
    Request request{workload, {}, method};
    for (const std::string& flaw : flaws) request.contenders.push_back({{"portable", {}}, flaw});
    return session.serve(request).outcomes;
  }

  void use_rotary(std::int64_t in_place) {
    workload.problem = find_op("rotary").parse({{"batch", 1},
                                                {"seq_len", 9},
                                                {"heads", 2},
                                                {"head_dim", 64},
                                                {"rotary_dim", 32},
                                                {"dtype", "bf16"},
                                                {"in_place", in_place}});
  }

  Workload workload{
      "small",
      find_op("attention")
          .parse(
              {{"batch", 1}, {"seq_len", 33}, {"heads", 2}, {"head_dim", 64}, {"dtype", "bf16"}})};
  std::vector<int> turns;
  Session session{torch::kCpu,
                  [](const Problem& problem, const Contender& contender) {
                    return std::make_unique<CpuPlan>(problem, contender.cubin);
                  },
                  [this](Turn turn) { turns.push_back(turn.contender); }};
};

std::vector<std::string> metric_names(const Outcome& outcome) {
  std::vector<std::string> names;
  for (const auto& [name, value] : outcome.accuracy.value().errors) names.push_back(name);
  return names;
}

TEST_F(SessionTest, PoisonExposesWhatAConfigLeavesUnwrittenOrReadsUnset) {
  const std::vector<Outcome> outcomes =
      serve({"right", "skips_last_row", "trusts_scratch"}, {Timing::host, 3});
  EXPECT_EQ(outcomes[0].status, Status::ok);
  EXPECT_EQ(outcomes[0].samples_ms.size(), 3);
  EXPECT_THAT(metric_names(outcomes[0]), testing::ElementsAre("absmax", "mae", "mse", "rel_l1"));
  EXPECT_EQ(outcomes[1].status, Status::wrong);
  EXPECT_THAT(outcomes[1].message, HasSubstr("128 of the 4224 elements"));
  EXPECT_TRUE(outcomes[1].samples_ms.empty());
  EXPECT_EQ(outcomes[2].status, Status::wrong);
}

TEST_F(SessionTest, AConfigThatSpoilsItsInputsTakesTheBlameAlone) {
  const std::vector<Outcome> outcomes = serve({"writes_anywhere", "right"});
  EXPECT_EQ(outcomes[0].status, Status::wrong);
  EXPECT_EQ(outcomes[1].status, Status::ok);
}

TEST_F(SessionTest, TheErrorBoundCatchesWhatTheToleranceLetsPass) {
  EXPECT_EQ(serve({"one_percent_off"})[0].status, Status::ok);
  const std::vector<Outcome> outcomes =
      serve({"one_percent_off", "right"}, {.checks_error_bound = true});
  EXPECT_EQ(outcomes[0].status, Status::wrong);
  EXPECT_THAT(outcomes[0].message, HasSubstr("relative error"));
  EXPECT_EQ(outcomes[1].status, Status::ok) << outcomes[1].message;
}

TEST_F(SessionTest, AConfigIsHeldToItsOwnClassWhateverTheProblemAllows) {
  workload.problem.values["precision"] = "int8_fp8";
  Request request{workload, {}, {.checks_error_bound = true}};
  const Config int8{"hopper_8bit", {{"fp8", 0}}};
  request.contenders = {
      {{"hopper", {}}, "a_little_off"}, {{"hopper_relaxed", {}}, "a_little_off"},
      {int8, "a_little_off"},           {int8, "two_percent_off"},
      {int8, "zeroes_a_row"},           {{"hopper_8bit", {{"fp8", 1}}}, "two_percent_off"}};
  std::vector<Status> statuses;
  for (const Outcome& outcome : session.serve(request).outcomes) statuses.push_back(outcome.status);
  using enum Status;
  EXPECT_THAT(statuses, testing::ElementsAre(wrong, wrong, ok, wrong, wrong, ok));
}

TEST_F(SessionTest, TheLayoutStudyTimesEachStageAndComparesTheOutputs) {
  workload.conditions.layout = Layout::fused_qkv;
  const Method method{.timing = Timing::host, .rounds = 5, .studies_layouts = true};
  const std::vector<Outcome> outcomes = serve({"right", "minds_the_layout"}, method);
  std::vector<std::string> stages;
  for (const LayoutTrial& trial : outcomes[0].layouts) {
    EXPECT_EQ(trial.max_difference, 0);
    EXPECT_THAT(trial.q_shape, testing::ElementsAre(1, 33, 2, 64));
    EXPECT_THAT(trial.output_shape, testing::ElementsAre(33, 128));
    for (const auto& [stage, times] : trial.stages_ms) EXPECT_EQ(times.size(), 5) << stage;
    stages.push_back(trial.mode + " " + trial.stages_ms.front().first);
  }
  EXPECT_THAT(stages,
              testing::ElementsAre("hnd q_transpose_contiguous", "sage_nhd q_nhd_contiguous",
                                   "sage_strided_nhd attention_kernel"));
  EXPECT_GT(outcomes[1].layouts.at(1).max_difference, 1);
  use_rotary(0);
  EXPECT_THROW(serve({"right"}, method), Error);
}

TEST_F(SessionTest, EveryCheckOfAnInPlaceOpStartsFromTheSameData) {
  use_rotary(1);
  for (int i = 0; i < 2; ++i) {
    const Outcome outcome = serve({"right"}, {Timing::host, 2})[0];
    EXPECT_EQ(outcome.status, Status::ok) << outcome.message;
    EXPECT_THAT(metric_names(outcome),
                testing::ElementsAre("absmax_q", "absmax_k", "mae_q", "mae_k", "mse_q", "mse_k",
                                     "rel_l1_q", "rel_l1_k"));
  }
}

TEST_F(SessionTest, AFailedLoadIsAnOutcomeAndEveryTurnIsClosed) {
  const std::vector<Outcome> outcomes = serve({"cannot_load", "right"});
  EXPECT_EQ(outcomes[0], (Outcome{Status::launch_failed, "no block fits"}));
  EXPECT_EQ(outcomes[1].status, Status::ok);
  EXPECT_THAT(turns, testing::ElementsAre(0, -1, 1, -1, 1, -1));
}

TEST_F(SessionTest, RoundsInterleaveInChangingOrderAndDropClearLosers) {
  use_rotary(0);
  constexpr int kRounds = 40;
  serve({"right", "right"}, {Timing::host, kRounds});
  std::erase(turns, Turn::kWorker);
  int led_by_second = 0;
  for (auto turn = turns.end() - std::ptrdiff_t{2} * kRounds; turn != turns.end(); turn += 2) {
    EXPECT_NE(turn[0], turn[1]);
    led_by_second += turn[0];
  }
  EXPECT_THAT(led_by_second, testing::AllOf(testing::Gt(0), testing::Lt(kRounds)));

  const Method hopeless{.timing = Timing::host, .rounds = 5, .give_up_ms = 1e-12};
  EXPECT_EQ(serve({"right"}, hopeless)[0].samples_ms.size(), 1);
}

TEST_F(SessionTest, ListsChecksAndTimesBaselines) {
  use_rotary(0);
  const Reply reply =
      session.serve({workload, {{.baseline = "copy"}, {.baseline = "eager"}}, {Timing::host, 5}});
  EXPECT_THAT(reply.baselines,
              testing::ElementsAre(BaselineInfo{"copy", true}, BaselineInfo{"eager"}));
  EXPECT_THAT(reply.environment.torch, HasSubstr("+cu"));
  for (const Outcome& outcome : reply.outcomes) {
    EXPECT_EQ(outcome.status, Status::ok);
    EXPECT_EQ(outcome.samples_ms.size(), 5);
    EXPECT_EQ(outcome.warmup, 2);
  }
  EXPECT_THROW(session.serve({workload, {{.baseline = "cudnn"}}}), Error);
}

TEST_F(SessionTest, ABaselineIsJudgedWithoutTheLogSumExp) {
  Values values = workload.problem.values;
  values["lse"] = 1;
  workload.problem = find_op("attention").parse(values);
  const Reply reply =
      session.serve({workload, {{.baseline = "eager"}, {{"portable", {}}, "right"}}});
  EXPECT_EQ(reply.outcomes[0].status, Status::ok) << reply.outcomes[0].message;
  EXPECT_THAT(metric_names(reply.outcomes[0]), testing::Not(testing::Contains("mae_lse")));
  EXPECT_THAT(metric_names(reply.outcomes[1]), testing::Contains("mae_lse"));
}

// The same options, with few tokens and one head of keys.
Problem tiny(const Problem& problem) {
  Values values = problem.values;
  values["batch"] = 2;
  values["seq_len"] = std::min(problem.size("seq_len"), 17);
  if (values.contains("kv_len")) values["kv_len"] = 40;
  if (values.contains("total_tokens")) values["total_tokens"] = 20;
  if (values.contains("total_kv_tokens")) values["total_kv_tokens"] = 60;
  values["heads"] = 2;
  if (problem.size("kv_heads") > 0) values["kv_heads"] = 1;
  return find_op(problem.op).parse(values);
}

TEST_F(SessionTest, EveryShippedKindOfProblemHasItsBaselinesJudged) {
  std::map<std::string, Problem> problems;
  for (const std::string& suite : shipped_suite_names()) {
    for (const Workload& each : load_suite(suite).workloads)
      problems.emplace(tiny(each.problem).key(), tiny(each.problem));
  }
  for (const auto& [key, problem] : problems) {
    SCOPED_TRACE(key);
    workload.problem = problem;
    Request request{workload, {}, {}};
    for (const Baseline& each : find_harness(problem.op).baselines(problem))
      request.contenders.push_back({.baseline = each.name});
    for (const Outcome& outcome : session.serve(request).outcomes)
      EXPECT_NE(outcome.status, Status::wrong) << outcome.message;
  }
}

TEST_F(SessionTest, ABaselineThatPyTorchRefusesIsAnOutcome) {
  const Reply reply = session.serve({workload, {{.baseline = "cudnn"}, {.baseline = "eager"}}});
  EXPECT_EQ(reply.outcomes[0].status, Status::launch_failed);
  EXPECT_EQ(reply.outcomes[1].status, Status::ok) << reply.outcomes[1].message;
}

TEST(GraphSize, CoversTwiceTheL2InWholePassesWithinItsLimits) {
  constexpr std::int64_t kL2 = 50 << 20;
  EXPECT_EQ(copies_to_outrun_l2(30 << 20, kL2), 4);
  EXPECT_EQ(copies_to_outrun_l2(1 << 30, kL2), 1);
  EXPECT_EQ(copies_to_outrun_l2(1 << 10, kL2), 200);
  EXPECT_EQ(calls_in_graph(4, 0.1, 3), 28);
  EXPECT_EQ(calls_in_graph(4, 70, 3), 4);
  EXPECT_EQ(calls_in_graph(3, 0.001, 3), 198);
}

}  // namespace
}  // namespace tilewright::worker
