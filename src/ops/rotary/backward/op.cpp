#include "cuda/driver.h"
#include "ops/rotary/backward/binding.h"
#include "ops/rotary/backward/plan.h"
#include "ops/rotary/check.h"
#include "ops/rotary/pass_op.h"

namespace tilewright::rotary::backward {
namespace {

constexpr int kLaunchVersion = 2;

// Each of k's slots follows q's.
constexpr std::size_t slot_of(Slot of_q, bool is_key) { return of_q + (is_key ? 1 : 0); }

void launch_reference(const Shape& family, bool is_key, const CheckKernel& kernel,
                      const Arguments& call, CUstream stream) {
  const auto cleared = [&](Slot of_q) {
    const TensorView& sums = call.tensors.at(slot_of(of_q, is_key));
    if (sums.rank > 0) {
      cuda::check(TILEWRIGHT_DRIVER(cuMemsetD8Async)(reinterpret_cast<CUdeviceptr>(sums.data), 0,
                                                     sizeof(float) * sums.shape[0], stream),
                  "clearing a gradient");
    }
    return static_cast<float*>(sums.data);
  };
  kernel::RotaryBackwardReferenceParameters b{
      .forward = reference_parameters(family, call, is_key, call.tensors.at(slot_of(kDQ, is_key))),
      .d_out = elements_of(call.tensors.at(slot_of(kDQOut, is_key))),
      .d_weight = cleared(kDQNorm),
      .d_bias = cleared(kDQBias)};
  kernel.launch(std::int64_t{b.forward.heads} * b.forward.tokens, &b, stream);
}

class BackwardSizes final : public TokenSizes {
 public:
  using TokenSizes::TokenSizes;

  void check(const Arguments& arguments) const override {
    backward::bind(Shape(smallest_problem()), arguments);
  }
};

class BackwardOp final : public PassOp {
 public:
  BackwardOp() : PassOp("rotary_backward", Pass::backward, kLaunchVersion) {}

  [[nodiscard]] std::unique_ptr<SizeReader> size_reader(const Problem& family) const override {
    return std::make_unique<BackwardSizes>(keys(), family, kDQOut);
  }

  [[nodiscard]] std::unique_ptr<Plan> load(const Problem& problem, const Config& config,
                                           const Gpu& gpu,
                                           const std::string& cubin) const override {
    return load_plan(Shape(problem), settings(problem, config, gpu), gpu, cubin);
  }

  [[nodiscard]] CheckCase check_case(const Problem& problem, const Config& /*config*/,
                                     const Gpu& /*gpu*/) const override {
    CheckCase made = check_case_of(problem);
    made.limits[kDQ] = made.limits[kDK] = made.limits[kQOut];
    for (const Slot slot : {kDQNorm, kDKNorm, kDQBias, kDKBias})
      made.limits[slot] = {.rtol = 1e-3, .atol = 1e-2};
    return made;
  }

  [[nodiscard]] ReferenceKernel reference_kernel(const Problem& problem,
                                                 const Gpu& gpu) const override {
    const auto launch = [family = Shape(problem)](const CheckKernel& kernel, const Arguments& call,
                                                  CUstream stream) {
      launch_reference(family, false, kernel, call, stream);
      if (family.kv_heads > 0) launch_reference(family, true, kernel, call, stream);
    };
    return builtin_reference(check_source("rotary_backward", gpu), launch);
  }

  [[nodiscard]] std::vector<Buffer> buffers(const Problem& problem) const override {
    const Shape shape(problem);
    std::vector<Buffer> all = table_buffers(shape);
    const auto add_side = [&](bool is_key, const std::string& name, int heads) {
      const std::vector<std::int64_t> sizes{shape.batch, shape.seq_len, heads, shape.head_dim};
      all.push_back({slot_of(kDQOut, is_key), "d_" + name + "_out", shape.dtype, sizes});
      all.push_back({slot_of(kDQ, is_key), "d" + name, shape.dtype, sizes, true});
      if (shape.norm == Norm::none) return;
      const std::vector<std::int64_t> width{shape.norm_width(heads)};
      all.push_back({slot_of(kQ, is_key), name, shape.dtype, sizes});
      all.push_back({slot_of(kQNorm, is_key), name + "_norm", shape.dtype, width});
      all.push_back({slot_of(kDQNorm, is_key), "d_" + name + "_norm", DType::fp32, width, true});
      if (shape.norm != Norm::layer) return;
      all.push_back({slot_of(kDQBias, is_key), "d_" + name + "_bias", DType::fp32, width, true});
    };
    add_side(false, "q", shape.heads);
    if (shape.kv_heads > 0) add_side(true, "k", shape.kv_heads);
    return all;
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    const Shape shape(problem);
    const double rows = 1.0 * shape.batch * shape.seq_len * (shape.heads + shape.kv_heads);
    const bool has_norm = shape.norm != Norm::none;
    return {.operations = rows * (6 * shape.rotary_dim + (has_norm ? 11 * shape.head_dim : 0)),
            .bytes = (has_norm ? 3 : 2) * rows * shape.head_dim * dtype_bytes(shape.dtype)};
  }
};

}  // namespace
}  // namespace tilewright::rotary::backward

const tilewright::Op& tilewright::rotary::backward_op() {
  static const backward::BackwardOp instance;
  return instance;
}
