#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/field.h"
#include "ops/attention/backward/binding.h"
#include "ops/attention/backward/check.h"
#include "ops/attention/backward/cost.h"
#include "ops/attention/backward/plan.h"
#include "ops/attention/cost.h"
#include "ops/attention/options.h"
#include "ops/attention/pass_op.h"
#include "ops/attention/sizes.h"
#include "ops/attention/templates.h"

namespace tilewright::attention::backward {
namespace {

constexpr int kLaunchVersion = 2;

Keys backward_keys() {
  std::vector<Key> keys = shared_keys();
  keys.push_back(flag_key("mask_grad"));
  return Keys(std::move(keys));
}

std::vector<Template> backward_templates() {
  const auto read = [](const Field& root, Template& each) {
    require_support(root.at("supports"), each.space);
  };
  return BuiltinTemplates{"attention_backward", kLaunchVersion, variant_files(), read}.load();
}

class BackwardSizes final : public AttentionSizes {
 public:
  BackwardSizes(const Keys& keys, const Problem& family)
      : AttentionSizes(keys, family), family_(smallest_problem()) {}

  [[nodiscard]] CallSizes of_call(const Arguments& arguments) const override {
    return true_sizes(arguments);
  }

  void check(const Arguments& arguments) const override {
    [[maybe_unused]] const Binding call(family_, arguments);
  }

  [[nodiscard]] std::optional<std::size_t> growing(const CallSizes& /*sizes*/) const override {
    return std::nullopt;
  }

  [[nodiscard]] std::vector<CallSizes> typical() const override {
    std::vector<CallSizes> all;
    for (const std::int64_t length : {4096, 256}) {
      const std::int64_t total = family_.packed ? 4 * length : 0;
      all.push_back({4, length, length, total, total});
    }
    return all;
  }

 private:
  Shape family_;
};

class BackwardOp final : public PassOp {
 public:
  BackwardOp() : PassOp("attention_backward", backward_keys(), backward_templates()) {}

  [[nodiscard]] std::unique_ptr<SizeReader> size_reader(const Problem& family) const override {
    return std::make_unique<BackwardSizes>(keys(), family);
  }

  [[nodiscard]] std::unique_ptr<Plan> load(const Problem& problem, const Config& config,
                                           const Gpu& gpu,
                                           const std::string& cubin) const override {
    return load_plan(Shape(problem), settings(problem, config, gpu), gpu, cubin);
  }

  [[nodiscard]] CheckCase check_case(const Problem& problem, const Config& /*config*/,
                                     const Gpu& gpu) const override {
    return check_case_of(problem, gpu);
  }

  [[nodiscard]] ReferenceKernel reference_kernel(const Problem& problem,
                                                 const Gpu& gpu) const override {
    return reference_kernel_of(Shape(problem), gpu);
  }

  [[nodiscard]] bool has_cost_model() const override { return true; }
  [[nodiscard]] double cost(const Problem& problem, const Config& config,
                            const Gpu& gpu) const override {
    return expected_clocks(Shape(problem), config, gpu);
  }

  [[nodiscard]] double distance(const Problem& wanted, const Problem& tuned, const Config& winner,
                                const Gpu& gpu) const override {
    const auto clocks_per_operation = [&](const Problem& problem) {
      return cost(problem, winner, gpu) / work(problem).operations;
    };
    return cost_of_other_sizes(Shape(wanted), Shape(tuned)) +
           std::max(0.0, std::log(clocks_per_operation(wanted) / clocks_per_operation(tuned)));
  }

  [[nodiscard]] std::vector<Buffer> buffers(const Problem& problem) const override {
    const Shape shape(problem);
    attention::Shape forward(problem);
    forward.options |= options_of({name(), {{"lse", 1}}});
    std::vector<Buffer> all = buffers_of(forward);
    for (Buffer& buffer : all) buffer.is_output = false;
    const auto add = [&](Slot slot, const char* name, Slot like, DType dtype, bool is_output) {
      all.push_back(
          {slot, name, dtype, std::ranges::find(all, like, &Buffer::slot)->shape, is_output});
    };
    add(kDOut, "d_out", kOut, shape.dtype, false);
    if (shape.lse) add(kDLse, "d_lse", kLse, DType::fp32, false);
    add(kDQ, "dq", kQ, shape.dtype, true);
    add(kDK, "dk", kK, shape.dtype, true);
    add(kDV, "dv", kV, shape.dtype, true);
    if (shape.uses("sinks")) add(kDSinks, "d_sinks", kSinks, DType::fp32, true);
    if (shape.mask_grad) {
      if (shape.deterministic) {
        std::ranges::find(all, kMask, &Buffer::slot)->shape = {shape.batch, shape.heads,
                                                               shape.seq_len, shape.kv_len};
      }
      add(kDMask, "d_mask", kMask, DType::fp32, true);
    }
    return all;
  }

  [[nodiscard]] Work work(const Problem& problem) const override { return work_of(Shape(problem)); }

 protected:
  void check(const Problem& problem) const override {
    PassOp::check(problem);
    const Shape shape(problem);
    if (shape.page_size > 0)
      throw Error(ErrorKind::unsupported, "paged keys have no backward pass");
    if (shape.fp8_cache || shape.shared_kv)
      throw Error(ErrorKind::unsupported, "fp8_cache and shared_kv have no backward pass");
    if (const int widest = std::max(shape.head_dim, shape.head_dim_v); widest > kMaxHeadDim) {
      throw Error(ErrorKind::unsupported, "the backward pass takes head sizes up to {}, not {}",
                  kMaxHeadDim, widest);
    }
    if (shape.mask_grad && shape.mask != MaskKind::additive && shape.mask != MaskKind::fp32) {
      throw Error(ErrorKind::usage, "mask_grad needs mask=additive or mask=fp32");
    }
    if (shape.has_blocks() && shape.block_m % 16 != 0) {
      throw Error(ErrorKind::unsupported,
                  "the backward pass needs a block_m that is a multiple of 16, not {}",
                  shape.block_m);
    }
  }

  [[nodiscard]] Parameters constants(const Problem& problem) const override {
    const Shape shape(problem);
    Parameters all = PassOp::constants(problem);
    all.emplace("mask_grad", shape.mask_grad);
    return all;
  }

  [[nodiscard]] Parameters sizes(const Problem& problem) const override {
    return {{"options", options_of(problem)}};
  }
};

}  // namespace

Shape::Shape(const Problem& problem)
    : attention::Shape(problem), mask_grad(problem.flag("mask_grad")) {}

Problem forward_of(const Problem& problem) {
  Values values = problem.values;
  values.erase("mask_grad");
  values["lse"] = 1;
  return attention::op().parse(values);
}

const Op& op() {
  static const BackwardOp instance;
  return instance;
}

}  // namespace tilewright::attention::backward
