// The library on real GPUs, in a program that starts with no current context.

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <random>
#include <tilewright/tilewright.hpp>

#include "cuda/context.h"
#include "cuda/driver.h"
#include "support/manifests.h"

namespace tilewright {
namespace {

#define CALL_DRIVER(function, ...) cuda::check(TILEWRIGHT_DRIVER(function)(__VA_ARGS__), #function)

constexpr int kHeads = 4;
constexpr int kHeadDim = 64;
constexpr int kRow = kHeads * kHeadDim;
constexpr int kMostTokens = 3000;
constexpr std::size_t kScratchBytes = 64 << 20;
constexpr const char* kFamily = "attention heads=4 head_dim=64 dtype=bf16";

float widen(std::uint16_t bf16) { return std::bit_cast<float>(std::uint32_t{bf16} << 16); }

// Random tensors and a stream on one device. It leaves no context current.
class Bench {
 public:
  explicit Bench(int device) : device_(device), context_(device) {
    const cuda::ContextScope scope(context_);
    std::mt19937 random(device);
    std::normal_distribution<float> normal;
    for (std::size_t slot = 0; slot < host_.size(); ++slot) {
      host_[slot].resize(std::size_t{kMostTokens} * kRow);
      for (std::uint16_t& x : host_[slot]) x = std::bit_cast<std::uint32_t>(normal(random)) >> 16;
      CALL_DRIVER(cuMemAlloc, &memory_[slot], 2 * host_[slot].size());
      CALL_DRIVER(cuMemcpyHtoD, memory_[slot], host_[slot].data(), 2 * host_[slot].size());
    }
    CALL_DRIVER(cuMemAlloc, &scratch_, kScratchBytes);
    CALL_DRIVER(cuMemsetD8, scratch_, 0xff, kScratchBytes);
    CALL_DRIVER(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    CALL_DRIVER(cuCtxSynchronize);
  }

  [[nodiscard]] const cuda::PrimaryContext& context() const { return context_; }
  [[nodiscard]] CUstream stream() const { return stream_; }

  [[nodiscard]] tw::Arguments call(int seq_len, int kv_len) const {
    const auto rows = [&](int slot, int tokens) {
      return tw::tensor(reinterpret_cast<void*>(memory_.at(slot)), TW_BF16,
                        {1, tokens, kHeads, kHeadDim}, device_);
    };
    return {rows(0, seq_len), rows(1, kv_len), rows(2, kv_len), rows(3, seq_len)};
  }

  void launch(const tw::Family& family, const tw::Arguments& arguments) const {
    const auto scratch = [&](std::size_t bytes) {
      return reinterpret_cast<void*>(bytes <= kScratchBytes ? scratch_ : 0);
    };
    family.launch(arguments, scratch, stream_);
  }

  // Compares the last query's output with plain attention.
  void expect_output(int seq_len, int kv_len) {
    const cuda::ContextScope scope(context_);
    const auto& [q, k, v, out] = host_;
    CALL_DRIVER(cuStreamSynchronize, stream_);
    CALL_DRIVER(cuMemcpyDtoH, host_[3].data(), memory_[3], 2 * host_[3].size());
    for (int head = 0; head < kRow; head += kHeadDim) {
      const int query = (seq_len - 1) * kRow + head;
      std::array<double, kHeadDim> sums{};
      double total = 0;
      for (int key = head; key < kv_len * kRow; key += kRow) {
        double score = 0;
        for (int i = 0; i < kHeadDim; ++i) score += widen(q[query + i]) * widen(k[key + i]);
        const double weight = std::exp(score / std::sqrt(kHeadDim));
        total += weight;
        for (int i = 0; i < kHeadDim; ++i) sums.at(i) += weight * widen(v[key + i]);
      }
      for (int i = 0; i < kHeadDim; ++i) {
        ASSERT_NEAR(widen(out[query + i]), sums.at(i) / total, 0.02)
            << seq_len << " queries, " << kv_len << " keys";
      }
    }
  }

 private:
  int device_;
  cuda::PrimaryContext context_;  // its release frees the rest
  std::array<std::vector<std::uint16_t>, 4> host_;
  std::array<CUdeviceptr, 4> memory_{};
  CUdeviceptr scratch_ = 0;
  CUstream stream_ = nullptr;
};

class ApiOnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (cuda::device_count() == 0) GTEST_SKIP() << "this needs an NVIDIA GPU";
  }

  ScratchFolder folder;
  std::string database, cubins;
  // With no cubin or verdict from before, every first call compiles and checks.
  tw::Store store{[this] {
    database = folder.path("tuning.db");
    cubins = folder.path("cubins");
    return TwStoreOptions{sizeof(TwStoreOptions), database.c_str(), cubins.c_str(),
                          TW_CHECK_POINTERS};
  }()};
};

TEST_F(ApiOnGpu, EveryDeviceAttendsAndNoContextBecomesCurrent) {
  for (int device = 0; device < cuda::device_count(); ++device) {
    Bench bench(device);
    for (const auto& [seq_len, kv_len] : {std::pair{300, 300}, {2999, 2999}, {1, 1}, {5, 2000}}) {
      bench.launch(store.family(kFamily, device), bench.call(seq_len, kv_len));
      CUcontext current = nullptr;
      cuda::driver().cuCtxGetCurrent(&current);
      EXPECT_EQ(current, nullptr);
      bench.expect_output(seq_len, kv_len);
    }
  }
}

TEST_F(ApiOnGpu, ADecodeLoopKeepsToItsFirstKernels) {
  Bench bench(0);
  const tw::Family family = store.family(kFamily);
  bench.launch(family, bench.call(1, 1));
  const std::uint64_t kernels = store.counters().kernels;
  for (int kv_len = 2; kv_len <= kMostTokens; ++kv_len) {
    bench.launch(family, bench.call(1, kv_len));
    if (kv_len % 500 == 0) bench.expect_output(1, kv_len);
  }
  EXPECT_EQ(store.counters().kernels, kernels);
}

TEST_F(ApiOnGpu, AGraphCapturesEvenTheFirstCall) {
  Bench bench(0);
  const cuda::ContextScope scope(bench.context());
  CUgraph graph = nullptr;
  CUgraphExec runnable = nullptr;
  CALL_DRIVER(cuStreamBeginCapture, bench.stream(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  bench.launch(store.family(kFamily), bench.call(1, kMostTokens));
  CALL_DRIVER(cuStreamEndCapture, bench.stream(), &graph);
  CALL_DRIVER(cuGraphInstantiateWithFlags, &runnable, graph, 0);
  store.reload();
  for (int replay = 0; replay < 3; ++replay) CALL_DRIVER(cuGraphLaunch, runnable, bench.stream());
  bench.expect_output(1, kMostTokens);
  CALL_DRIVER(cuGraphExecDestroy, runnable);
  CALL_DRIVER(cuGraphDestroy, graph);
}

TEST_F(ApiOnGpu, AWrongKernelIsPassedOverEvenDuringACapture) {
  constexpr int kCount = 1000;
  fixture::write_scale(folder);
  folder.write("scale.cu", R"(
    extern "C" __global__ void scale(const float* x, float* y, int n, float factor) {
      const int i = blockIdx.x * kTile + threadIdx.x;
      if (i < n) y[i] = kTile == 128 && i == n - 1 ? 0 : x[i] * factor;
    })");
  setenv("TILEWRIGHT_OPS", folder.path().c_str(), 1);
  const Bench bench(0);
  const cuda::ContextScope scope(bench.context());
  std::array<CUdeviceptr, 2> memory{};
  for (CUdeviceptr& each : memory) {
    CALL_DRIVER(cuMemAlloc, &each, kCount * sizeof(float));
    CALL_DRIVER(cuMemsetD32, each, std::bit_cast<unsigned>(3.0F), kCount);
  }
  CALL_DRIVER(cuCtxSynchronize);
  tw::Arguments call{tw::tensor(reinterpret_cast<void*>(memory[0]), TW_FP32, {kCount}),
                     tw::tensor(reinterpret_cast<void*>(memory[1]), TW_FP32, {kCount})};
  call.set(0, 2);

  CUgraph graph = nullptr;
  CUgraphExec runnable = nullptr;
  testing::internal::CaptureStderr();
  CALL_DRIVER(cuStreamBeginCapture, bench.stream(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  bench.launch(store.family("scale"), call);
  CALL_DRIVER(cuStreamEndCapture, bench.stream(), &graph);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("tile=128 failed its check"));
  std::size_t nodes = 0;
  CALL_DRIVER(cuGraphGetNodes, graph, nullptr, &nodes);
  EXPECT_EQ(nodes, 1);
  CALL_DRIVER(cuGraphInstantiateWithFlags, &runnable, graph, 0);
  CALL_DRIVER(cuGraphLaunch, runnable, bench.stream());
  CALL_DRIVER(cuStreamSynchronize, bench.stream());
  std::vector<float> result(kCount);
  CALL_DRIVER(cuMemcpyDtoH, result.data(), memory[1], kCount * sizeof(float));
  EXPECT_THAT(result, testing::Each(6.0F));
}

TEST_F(ApiOnGpu, AHostPointerIsRefused) {
  const Bench bench(0);
  const std::vector<std::uint16_t> on_host(kRow);
  tw::Arguments call = bench.call(1, 1);
  call.set(TW_ATTENTION_K, tw::tensor(on_host.data(), TW_BF16, {1, 1, kHeads, kHeadDim}));
  EXPECT_THAT([&] { bench.launch(store.family(kFamily), call); },
              testing::ThrowsMessage<tw::Error>(testing::HasSubstr("k must be on device 0")));
}

TEST_F(ApiOnGpu, TuningTheWantedGivesThemWinners) {
  const auto self = std::filesystem::read_symlink("/proc/self/exe");
  if (!std::filesystem::exists(self.parent_path() / "tilewright-worker")) {
    GTEST_SKIP() << "this needs tilewright-worker";
  }
  const std::string problem =
      "rotary batch=1 seq_len=77 heads=3 head_dim=32 rotary_dim=16 dtype=fp16";
  EXPECT_NE(store.plan(problem).answer().origin, TW_ORIGIN_EXACT);
  store.tune_wanted();
  EXPECT_EQ(store.plan(problem).answer().origin, TW_ORIGIN_EXACT);
  EXPECT_EQ(store.counters().wanted, 0);
}

}  // namespace
}  // namespace tilewright
