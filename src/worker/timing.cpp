#include "worker/timing.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include "core/statistics.h"
#include "worker/gpu.h"

namespace tilewright::worker {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t kMostCalls = 200;
constexpr int kWarmupCalls = 2;

// Back to back, a kernel of ours hides its start in the end of its last launch, which no model
// allows. This kernel comes between them.
class Spacer {
 public:
  explicit Spacer(torch::Device device)
      : element_(torch::full({1}, 1, {torch::Type::fp32, device})) {
    constexpr int kSamples = 9;
    launch();
    const Graph alone(device, [&] {
      for (std::size_t i = 0; i < kMostCalls; ++i) launch();
    });
    std::vector<double> samples(kSamples);
    for (double& sample : samples) sample = alone.time(kSamples) / kMostCalls;
    own_ms_ = median(samples);
  }

  void launch() const { element_.mul_(element_); }
  [[nodiscard]] double own_ms() const { return own_ms_; }

 private:
  torch::Tensor element_;
  double own_ms_ = 0;
};

}  // namespace

double wall_ms(torch::Device device, const std::function<void()>& call) {
  synchronize(device);
  const Clock::time_point start = Clock::now();
  call();
  synchronize(device);
  return Milliseconds(Clock::now() - start).count();
}

std::size_t copies_to_outrun_l2(std::int64_t input_bytes, std::int64_t l2_bytes) {
  const std::int64_t copies =
      (2 * l2_bytes + input_bytes - 1) / std::max<std::int64_t>(input_bytes, 1);
  return std::clamp<std::size_t>(copies, 1, kMostCalls);
}

std::size_t calls_in_graph(std::size_t copies, double call_ms, double graph_ms) {
  const auto calls = static_cast<std::size_t>(std::min<double>(graph_ms / call_ms, kMostCalls));
  return copies * std::max<std::size_t>(1, calls / copies);
}

Sampler device_sampler(torch::Device device, std::size_t copies,
                       const std::function<void(std::size_t copy)>& call, const Method& method) {
  // Libraries load kernels and build plans in their first calls, which a capture cannot hold.
  const std::size_t warm_copies = std::min<std::size_t>(copies, kWarmupCalls);
  for (std::size_t copy = 0; copy < warm_copies; ++copy) call(copy);
  const double call_ms = wall_ms(device, [&] { call(0); });

  static const Spacer spacer(device);  // a worker has one device
  const std::size_t calls = calls_in_graph(copies, call_ms, method.graph_ms);
  const auto count = static_cast<double>(calls);
  const int replays = std::max(1, static_cast<int>(method.soak_ms / 2 / (call_ms * count)));

  const auto take = [=, &call, graph = std::shared_ptr<const Graph>()]() mutable {
    if (!graph) {
      graph = std::make_shared<const Graph>(device, [&] {
        for (std::size_t i = 0; i < calls; ++i) {
          spacer.launch();
          call(i % copies);
        }
      });
    }
    std::this_thread::sleep_for(Milliseconds(method.rest_ms));
    for (double soaked_ms = 0; soaked_ms < method.soak_ms;) {
      soaked_ms += wall_ms(device, [&] { graph->replay(); });
    }
    // No kernel is quicker than the spacer, whatever noise says.
    return std::max(graph->time(replays) / count - spacer.own_ms(), spacer.own_ms() / 2);
  };
  return {take, static_cast<int>(warm_copies + 1 + calls)};
}

Sampler host_sampler(torch::Device device, std::function<void()> call) {
  for (int i = 0; i < kWarmupCalls; ++i) call();
  const auto take = [device, call = std::move(call)] {
    for (int i = 0; i < kWarmupCalls; ++i) call();
    return wall_ms(device, call);
  };
  return {take, kWarmupCalls};
}

}  // namespace tilewright::worker
