#include <algorithm>

#include "worker/attention/attention.h"

namespace tilewright::worker {
namespace {

// Enough keys for several blocks and a ragged last one, and enough rows that the ratio of two
// errors is steady. All long problems of a family shrink to the same one.
Problem shrunken(const Problem& problem) {
  constexpr int kKeys = 1100;
  constexpr int kRows = 2048;
  const attention::Shape shape(problem);
  const int seq_len = shape.seq_len == shape.kv_len ? kKeys : std::min(shape.seq_len, 300);
  const int batch = std::min((kRows - 1) / (seq_len * shape.heads) + 1, 64);
  Values values = problem.values;
  values["batch"] = batch;
  values["seq_len"] = seq_len;
  values["kv_len"] = kKeys;
  if (shape.packed) {
    values["total_tokens"] = batch * seq_len;
    if (shape.page_size == 0) values["total_kv_tokens"] = batch * kKeys;
  }
  return attention::op().parse(values);
}

class AttentionHarness final : public Harness {
 public:
  [[nodiscard]] Tensors inputs(const Problem& problem, const InputOptions& options) const override {
    return attention_inputs(problem, options);
  }

  [[nodiscard]] std::vector<std::size_t> streamed_slots() const override {
    return {attention::kQ, attention::kK, attention::kV};
  }

  [[nodiscard]] std::string_view reference_name() const override { return "sdpa_math_fp32"; }

  [[nodiscard]] Tensors reference(const Problem& problem, const Tensors& inputs,
                                  bool fp64) const override {
    return attention_reference(problem, inputs, {.fp64 = fp64});
  }

  [[nodiscard]] std::vector<Output> outputs(const Problem& problem) const override {
    std::vector<Output> outputs{{attention::kOut, "out", kAttentionTolerance}};
    if (attention::Shape(problem).lse) outputs.push_back({attention::kLse, "lse", kLseTolerance});
    return outputs;
  }

  [[nodiscard]] std::vector<Baseline> baselines(const Problem& problem) const override {
    return attention_baselines(problem);
  }

  [[nodiscard]] std::optional<ErrorBound> error_bound(const Problem& problem) const override {
    return ErrorBound{shrunken(problem), "flash", 1.1,
                      input_kinds(attention::Shape(problem).dtype)};
  }
};

}  // namespace

const Harness& attention_harness() {
  static const AttentionHarness harness;
  return harness;
}

}  // namespace tilewright::worker
