#include <cmath>

#include "libtorch/dispatcher.h"
#include "ops/rotary/check.h"
#include "worker/random.h"
#include "worker/rotary/rotary.h"

namespace tilewright::worker {
namespace {

using namespace rotary;  // NOLINT(google-build-using-namespace): for the slots

// Side 0 is q, and side 1 is k, whose slots follow q's.
void add_gradients(Tensors& outputs, const Shape& shape, const Tensors& inputs, int side,
                   bool fp64) {
  const Tensor& d_out = inputs[kDQOut + side];
  const Tensor back = turned(shape, inputs, d_out, fp64, true);
  outputs[kDQ + side] = back;
  if (shape.norm == Norm::none) return;

  const Type wide = fp64 ? Type::fp64 : Type::fp32;
  const auto rows = [&](const Tensor& x) {
    return x.reshape({-1, shape.norm_width(static_cast<int>(x.size(2)))}).to(wide);
  };
  const auto mean = [](const Tensor& x) {
    return torch::call("mean.dim", x, std::optional(Sizes{-1}), true);
  };
  const auto total = [](const Tensor& x) {
    return torch::call("sum.dim_IntList", x, std::optional(Sizes{0}));
  };
  const auto centred = [&](const Tensor& x) {
    return shape.norm == Norm::layer ? x.sub(mean(x)) : x;
  };
  const Tensor x = centred(rows(inputs[kQ + side]));
  const Tensor factor = torch::call("rsqrt", mean(x.square()).add(inputs.scalars[kEps]));
  const Tensor normal = x.mul(factor);
  const Tensor gradient = rows(back);
  const Tensor& weight = inputs[kQNorm + side];
  const Tensor weighted = weight.defined()
                              ? gradient.mul(weight.to(wide).add(inputs.scalars[kWeightOffset]))
                              : gradient;
  const Tensor dx = centred(weighted).sub(normal.mul(mean(weighted.mul(normal)))).mul(factor);
  outputs[kDQ + side] = dx.reshape(d_out.sizes()).to(fp64 ? wide : d_out.type());
  outputs[kDQNorm + side] = total(gradient.mul(normal));
  if (shape.norm == Norm::layer) outputs[kDQBias + side] = total(gradient);
}

Tensors eager(const Shape& shape, const Tensors& inputs, bool fp64) {
  Tensors outputs;
  add_gradients(outputs, shape, inputs, 0, fp64);
  if (shape.kv_heads > 0) add_gradients(outputs, shape, inputs, 1, fp64);
  return outputs;
}

class BackwardHarness final : public Harness {
 public:
  [[nodiscard]] Tensors inputs(const Problem& problem, const InputOptions& options) const override {
    Tensors inputs = rotary_inputs(op().parse(problem.values), options);
    Random random(options.seed + 1);
    for (const int side : {0, 1}) {
      Tensor& x = inputs[kQ + side];
      if (x.defined()) inputs[kDQOut + side] = random.normal(x.sizes(), x.options());
      if (Shape(problem).norm == Norm::none) x = {};
      inputs[kQBias + side] = {};
    }
    return inputs;
  }

  [[nodiscard]] std::vector<std::size_t> streamed_slots() const override {
    return {kQ, kK, kDQOut, kDKOut};
  }

  [[nodiscard]] std::string_view reference_name() const override { return "rotary_torch"; }

  [[nodiscard]] Tensors reference(const Problem& problem, const Tensors& inputs,
                                  bool fp64) const override {
    return eager(Shape(problem), inputs, fp64);
  }

  [[nodiscard]] std::vector<Output> outputs(const Problem& problem) const override {
    const Shape shape(problem);
    const ErrorLimit limit = error_limit_of(shape);
    const double rows = 1.0 * shape.batch * shape.seq_len * std::max(shape.heads, shape.kv_heads);
    const Tolerance of_sums{1e-4, 1e-4 * std::sqrt(rows)};
    std::vector<Output> all;
    for (const Buffer& buffer : backward_op().buffers(problem)) {
      if (!buffer.is_output) continue;
      all.push_back({buffer.slot, buffer.name,
                     buffer.slot >= kDQNorm ? of_sums : Tolerance{limit.rtol, limit.atol}});
    }
    return all;
  }

  [[nodiscard]] std::vector<Baseline> baselines(const Problem& problem) const override {
    const auto bind_eager = [shape = Shape(problem)](const Tensors& inputs) -> Call {
      return [=] { return eager(shape, inputs, false); };
    };
    return {{"eager", bind_eager}};
  }
};

}  // namespace

const Harness& rotary_backward_harness() {
  static const BackwardHarness harness;
  return harness;
}

}  // namespace tilewright::worker
