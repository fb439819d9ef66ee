#include <algorithm>

#include "core/names.h"
#include "ops/attention/precision.h"
#include "ops/registry.h"
#include "worker/attention/attention.h"

namespace tilewright::worker {
namespace {

using attention::Precision;

// The limits on normal inputs are the classes' promise; the others leave a margin over what the
// arithmetic gives. A spike's error rests on a few keys, whose one large channel sets their scale.
std::map<InputKind, double> l1_limits(Precision precision) {
  using enum InputKind;
  if (precision == Precision::int8) {
    return {{normal, 0.015}, {published, 0.035}, {sharp, 0.04},    {sink, 0.01},
            {spike, 0.15},   {big_v, 0.04},      {negative, 0.035}};
  }
  if (precision == Precision::int8_fp8) {
    return {{normal, 0.04}, {published, 0.05}, {sharp, 0.06},   {sink, 0.04},
            {spike, 0.15},  {big_v, 0.06},     {negative, 0.06}};
  }
  return {};
}

class AttentionHarness final : public Harness {
 public:
  [[nodiscard]] Tensors inputs(const Problem& problem, const InputOptions& options) const override {
    return attention_inputs(problem, options);
  }

  [[nodiscard]] std::vector<std::size_t> streamed_slots() const override {
    return {attention::kQ, attention::kK, attention::kV};
  }

  [[nodiscard]] std::optional<Tensors> other_lengths(const Problem& problem,
                                                     const Tensors& inputs) const override {
    return with_other_lengths(attention::Shape(problem), inputs);
  }

  [[nodiscard]] std::string_view reference_name() const override { return "sdpa_math_fp32"; }

  [[nodiscard]] Tensors reference(const Problem& problem, const Tensors& inputs,
                                  bool fp64) const override {
    return attention_reference(problem, inputs, {.fp64 = fp64});
  }

  [[nodiscard]] std::vector<Output> outputs(const Problem& problem) const override {
    std::vector<Output> outputs{{attention::kOut, "out", kAttentionTolerance}};
    const attention::Shape shape(problem);
    if (shape.lse) outputs.push_back({attention::kLse, "lse", kLseTolerance});
    if (shape.density) outputs.push_back({attention::kBlockMask, "block_mask", {}});
    return outputs;
  }

  [[nodiscard]] std::vector<Baseline> baselines(const Problem& problem) const override {
    return attention_baselines(problem);
  }

  [[nodiscard]] std::optional<Allowance> allowance(std::string_view precision) const override {
    // The published values reach about 20, and a wrong row misses by as much.
    constexpr Tolerance kRelaxed{.rtol = 0.02, .atol = 0.06}, kQuantized{.rtol = 0.02, .atol = 4};
    const Precision kept = parse_name<Precision>(precision, "precision");
    if (kept == Precision::exact) return std::nullopt;
    if (kept == Precision::relaxed) return Allowance{kRelaxed, 0x1p-8};
    // A score's error has a deviation of about 0.1 there, and a sharp row's log-sum-exp has it too.
    return Allowance{kQuantized,
                     l1_limits(kept).at(InputKind::published),
                     {{attention::kLse, {.rtol = 1e-3, .atol = 1.5}}}};
  }

  [[nodiscard]] std::optional<ErrorBound> error_bound(const Problem& problem,
                                                      std::string_view precision) const override {
    const Precision kept = parse_name<Precision>(precision, "precision");
    return ErrorBound{shrunken(problem), "flash", kept == Precision::exact ? 1.1 : 1.5,
                      input_kinds(attention::Shape(problem).dtype), l1_limits(kept)};
  }
};

}  // namespace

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
  return find_op(problem.op).parse(values);
}

const Harness& attention_harness() {
  static const AttentionHarness harness;
  return harness;
}

}  // namespace tilewright::worker
