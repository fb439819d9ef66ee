#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "support/problems.h"
#include "support/tensors.h"
#include "worker/inputs.h"
#include "worker/tensors.h"

namespace tilewright {

using torch::Tensor, torch::Type;

struct Candidate {
  Config config;
  std::unique_ptr<Plan> plan;
};
using Candidates = std::vector<Candidate>;

// Skips where there is no GPU. With TILEWRIGHT_EMULATE set, tests/emulator stands in for one.
class GpuTest : public testing::Test {
 protected:
  struct Request {
    Problem problem;
    Config config;
  };

  void SetUp() override;

  [[nodiscard]] bool is_emulated() const { return !device_.is_cuda(); }
  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] torch::Device device() const { return device_; }
  [[nodiscard]] worker::InputOptions drawn(worker::InputKind kind = worker::InputKind::normal,
                                           std::uint64_t seed = 0) const {
    return {.device = device_, .kind = kind, .seed = seed};
  }

  // As the card or the emulator takes it.
  [[nodiscard]] cuda::KernelSource source_of(const Request& request) const;
  // Compiles side by side.
  [[nodiscard]] Candidates load(const std::vector<Request>& requests) const;
  // From a source that the test has changed.
  [[nodiscard]] Candidate load(const Request& request, const cuda::KernelSource& source) const;
  [[nodiscard]] Candidates every_config(const Problem& problem) const;

  // Each attention template's defaults in the problem's class: for a short and a long problem of
  // its family, and under the 99 KB of the smallest cards. A plan serves any size of its family.
  [[nodiscard]] std::vector<Request> defaults_of_templates(const Problem& problem) const;
  // Those, loaded. It fails the test if they leave out a template of the class that this GPU runs.
  // If the class cannot serve the problem at all, they are of the closest class that can.
  [[nodiscard]] Candidates every_template(const Problem& problem) const;

  static std::set<std::string> names_of(const std::vector<Request>& requests);

  // The same values, in a buffer of NaN with gaps along each axis but the last.
  static Tensor with_gaps(const Tensor& tensor, fixture::Dice& dice);

  static bool same_bits(const Tensor& a, const Tensor& b);

 private:
  Gpu gpu_;
  torch::Device device_ = torch::kCpu;
};

// Launches with poisoned scratch.
void run(const Candidate& candidate, const worker::Tensors& inputs);

// Launches into poisoned outputs that fit the inputs.
worker::Tensors attend(const Candidate& candidate, const Problem& problem, worker::Tensors inputs);

// Within the published tolerance element by element, and the dtype's rounding over all.
void expect_attention(const worker::Tensors& actual, const worker::Tensors& reference);
void expect_reference(const Candidates& candidates, const Problem& problem,
                      const worker::Tensors& inputs);

}  // namespace tilewright
