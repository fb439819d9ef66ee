#pragma once

#include <cstddef>
#include <vector>

#include "core/messages.h"
#include "worker/tensors.h"

namespace tilewright::worker {

// From a fused QKV buffer to a [tokens, heads * head_dim] output: by head-major copies, by
// token-major copies, and with no copy.
class LayoutStudy {
 public:
  static constexpr std::size_t kModes = 3;

  // The plan must outlive it.
  LayoutStudy(const Plan& plan, const Problem& problem, Tensors fused);

  void run(std::size_t mode, bool is_timed);

  // Once every mode has run.
  [[nodiscard]] std::vector<LayoutTrial> results() const;

 private:
  const Plan& plan_;
  Tensors fused_;
  std::vector<LayoutTrial> trials_;
  std::vector<Tensor> outputs_;
};

}  // namespace tilewright::worker
