#pragma once

#include <vector>

#include "core/messages.h"
#include "worker/harness.h"

namespace tilewright::worker {

// One workload's inputs and reference, made once for all of its contenders.
class Fixture {
 public:
  Fixture(Workload workload, torch::Device device);

  [[nodiscard]] const Workload& workload() const { return workload_; }
  [[nodiscard]] const Tensors& inputs() const { return inputs_; }

  // Status::ok or Status::wrong, with the errors, by the standard of that class.
  [[nodiscard]] Outcome judge(const Tensors& outputs, std::string_view precision) const;

  // Inputs with outputs, enough of them that timed calls never find theirs in the L2.
  const std::vector<Tensors>& copies();

 private:
  Workload workload_;
  const Harness* harness_;
  Tensors inputs_;
  Tensors expected_;
  std::vector<Tensors> copies_;
};

// A small problem on each kind of input, with its baseline's error on each.
class ErrorBoundFixture {
 public:
  struct Case {
    InputKind kind;
    Tensors inputs;
    Tensor exact;
    double peer_error;
  };

  ErrorBoundFixture(const ErrorBound& bound, torch::Device device);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const std::vector<Case>& cases() const { return cases_; }

  // Why the outputs miss the bound on that case; empty if they meet it.
  [[nodiscard]] std::string objection(const ErrorBound& bound, const Case& tried,
                                      const Tensors& outputs) const;

 private:
  Problem problem_;
  std::size_t slot_;
  std::vector<Case> cases_;
};

}  // namespace tilewright::worker
