#include "core/names.h"
#include "ops/attention/check.h"
#include "ops/attention/cost.h"
#include "ops/attention/cost_model.h"
#include "ops/attention/launch/plan.h"
#include "ops/attention/pass_op.h"
#include "ops/attention/sizes.h"
#include "ops/attention/templates.h"

namespace tilewright::attention {
namespace {

Key precision_key() {
  Key key{.name = "precision", .fallback = "exact"};
  for (const std::string_view name : names_of(Precision{}))
    key.choices.push_back({std::string(name)});
  return key;
}

Keys forward_keys() {
  std::vector<Key> keys = shared_keys();
  keys.push_back(precision_key());
  return Keys(std::move(keys));
}

class AttentionOp final : public PassOp {
 public:
  AttentionOp() : PassOp("attention", forward_keys(), attention_templates()) {}

  [[nodiscard]] std::unique_ptr<SizeReader> size_reader(const Problem& family) const override {
    return std::make_unique<AttentionSizes>(keys(), family);
  }

  [[nodiscard]] std::unique_ptr<Plan> load(const Problem& problem, const Config& config,
                                           const Gpu& gpu,
                                           const std::string& cubin) const override {
    return load_plan(Shape(problem), settings(problem, config, gpu), gpu, cubin);
  }

  [[nodiscard]] CheckCase check_case(const Problem& problem, const Config& config,
                                     const Gpu& gpu) const override {
    return check_case_of(problem, settings(problem, config, gpu), gpu);
  }

  [[nodiscard]] ReferenceKernel reference_kernel(const Problem& problem,
                                                 const Gpu& gpu) const override {
    return reference_kernel_of(Shape(problem), gpu);
  }

  [[nodiscard]] bool has_cost_model() const override { return true; }
  [[nodiscard]] bool trusts_cost_model(const Problem& problem, const Gpu& gpu) const override {
    return is_fitted_for(Shape(problem), gpu);
  }

  [[nodiscard]] double cost(const Problem& problem, const Config& config,
                            const Gpu& gpu) const override {
    // Accuracy is given up only for a gain that the model can tell from its own error.
    constexpr double kLeastGainOfAClass = 0.02;
    return expected_clocks(Shape(problem), config, gpu) *
           (1 + kLeastGainOfAClass * static_cast<int>(kept_by(config)));
  }

  [[nodiscard]] double distance(const Problem& wanted, const Problem& tuned, const Config& winner,
                                const Gpu& gpu) const override {
    const int classes = static_cast<int>(allowed_by(wanted)) - static_cast<int>(allowed_by(tuned));
    return kGainOfAClass * classes + transfer_cost(Shape(wanted), Shape(tuned), winner, gpu);
  }

  [[nodiscard]] std::vector<Buffer> buffers(const Problem& problem) const override {
    return buffers_of(Shape(problem));
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    return timed_work_of(Shape(problem));
  }

  [[nodiscard]] std::string_view precision(const Config& config) const override {
    return name_of(kept_by(config));
  }

  [[nodiscard]] std::vector<Problem> more_exact(const Problem& problem) const override {
    std::vector<Problem> problems;
    for (int rank = static_cast<int>(allowed_by(problem)) - 1; rank >= 0; --rank) {
      Values& values = problems.emplace_back(problem).values;
      values["precision"] = std::string(name_of(static_cast<Precision>(rank)));
      if (rank == 0) values.erase("precision");  // a key leaves out defaults
    }
    return problems;
  }

 protected:
  [[nodiscard]] Parameters sizes(const Problem& problem) const override {
    const Shape shape(problem);
    return {{"options", shape.options},
            {"allowed_precision", static_cast<int>(allowed_by(problem))},
            {"is_decoding", shape.is_decoding()},
            {"seq_len", shape.seq_len},
            {"mean_kv_len", shape.packed ? shape.total_kv_tokens / shape.batch : shape.kv_len},
            {"batch_heads", std::int64_t{shape.batch} * shape.kv_heads},
            {"all_rows", shape.tokens() * shape.heads}};
  }
};

}  // namespace

const Op& op() {
  static const AttentionOp instance;
  return instance;
}

}  // namespace tilewright::attention
