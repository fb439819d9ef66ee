#include "cuda/driver.h"
#include "gpu/rig.h"
#include "worker/attention/attention.h"
#include "worker/gpu.h"

namespace tilewright {
namespace {

using attention::kK, attention::kOut, attention::kQ, attention::kV;
using worker::InputKind, worker::Tensors;

// Enough tiles to cut some, the launches before a padding mask or 8 bits, and a decode's second.
class Streams : public GpuTest, public testing::WithParamInterface<const char*> {
 protected:
  [[nodiscard]] Tensors draw(int seed) const {
    return worker::attention_inputs(problem, drawn(InputKind::normal, seed));
  }

  Problem problem = fixture::problem(GetParam());
};

TEST_P(Streams, TwoAtOnceDoNotMeet) {
  const std::array<Tensors, 2> inputs{draw(0), draw(1)};
  const std::array streams{worker::new_stream(), worker::new_stream()};
  for (const Candidate& candidate : every_template(problem)) {
    const std::array alone{attend(candidate, problem, inputs[0])[kOut],
                           attend(candidate, problem, inputs[1])[kOut]};
    worker::synchronize(device());
    std::vector<Tensor> outputs;
    for (std::size_t i = 0; i < 40; ++i) {
      const worker::StreamScope scope(streams.at(i % 2), device());
      outputs.push_back(attend(candidate, problem, inputs.at(i % 2))[kOut]);
    }
    cuda::check(TILEWRIGHT_DRIVER(cuCtxSynchronize)(), "waiting");
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(same_bits(outputs[i], alone.at(i % 2))) << candidate.config.key();
    }
  }
}

// Each call reads the output of the one before it and shares its scratch, with nothing in between:
// a kernel that starts early must still wait. Replays then find the last one's flags in scratch.
TEST_P(Streams, AGraphOfChainedCallsSeesTheNewestInputs) {
  constexpr int kCalls = 4;
  for (const Candidate& candidate : every_template(problem)) {
    const Tensors inputs = draw(0);
    std::vector<Tensors> calls(kCalls, inputs);
    for (int i = 0; i < kCalls; ++i) {
      if (i > 0) calls[i][kQ] = calls[i - 1][kOut];
      calls[i][kOut] = torch::call("empty_like", inputs[kQ]);
    }
    const Tensor scratch =
        worker::poisoned_bytes(candidate.plan->scratch_bytes(calls[0].arguments()), device());
    const worker::Graph graph(device(), [&] {
      for (const Tensors& call : calls) {
        candidate.plan->launch(call.arguments(), scratch.data_ptr(),
                               worker::current_stream(device()));
      }
    });
    for (int seed = 1; seed <= 3; ++seed) {
      Tensors direct = draw(seed);
      for (const auto slot : {kQ, kK, kV}) inputs[slot].copy_(direct[slot]);
      graph.replay();
      for (int i = 0; i < kCalls; ++i) direct[kQ] = attend(candidate, problem, direct)[kOut];
      EXPECT_TRUE(same_bits(calls.back()[kOut], direct[kQ])) << candidate.config.key();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Attention, Streams,
    testing::Values("attention seq_len=1501 heads=24 head_dim=128",
                    "attention batch=2 seq_len=256 heads=2 head_dim=64 key_mask=1",
                    "attention seq_len=1 kv_len=4000 heads=32 kv_heads=8 head_dim=128",
                    "attention seq_len=1501 heads=24 head_dim=128 precision=relaxed",
                    "attention seq_len=1501 heads=24 head_dim=128 precision=int8",
                    "attention seq_len=256 heads=2 head_dim=64 key_mask=1 precision=int8_fp8"));

using Devices = GpuTest;

TEST_F(Devices, APlanRunsOnItsOwnGpuWhileAnotherIsCurrent) {
  if (cuda::device_count() < 2 || cuda::describe_device(1) != gpu()) {
    GTEST_SKIP() << "this needs two GPUs of one kind";
  }
  const Problem problem = fixture::problem("attention seq_len=128 heads=2 head_dim=64");
  Candidates candidates;
  Tensors inputs;
  {
    const worker::StreamScope restore(worker::current_stream(device()), device());
    inputs = worker::attention_inputs(problem, {.device = worker::use_gpu(1)});
    candidates = every_template(problem);
  }
  expect_reference(candidates, problem, inputs);
  CUdevice current = -1;
  cuda::driver().cuCtxGetDevice(&current);
  EXPECT_EQ(current, cuda::device_at(0));
}

}  // namespace
}  // namespace tilewright
