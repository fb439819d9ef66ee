#include "worker/rotary/rotary.h"

#include "libtorch/dispatcher.h"
#include "ops/rotary/check.h"
#include "worker/random.h"

namespace tilewright::worker {
namespace {

using namespace rotary;  // NOLINT(google-build-using-namespace): for the slots

Slot q_result(const Shape& shape) { return shape.in_place ? kQ : kQOut; }
Slot k_result(const Shape& shape) { return shape.append ? kKCache : shape.in_place ? kK : kKOut; }

// Works in the tables' dtype.
Tensor rotate(const Tensor& x, const Tensor& cos, const Tensor& sin, const Shape& shape,
              bool is_transposed) {
  const std::int64_t pairs = shape.rotary_dim;
  const auto member = [&](const Tensor& channels, int which) {
    return shape.interleaved ? channels.slice(-1, which, 2 * pairs, 2)
                             : channels.narrow(-1, which * pairs, pairs);
  };
  const auto angles = [&](const Tensor& table, int which) {
    return shape.wide_tables ? member(table, which) : table;
  };
  const auto sines = [&](int which) {
    return is_transposed ? angles(sin, 1 - which).mul(-1) : angles(sin, which);
  };
  const Tensor wide = x.to(cos.type());
  const Tensor a = member(wide, 0);
  const Tensor b = member(wide, 1);
  std::vector<Tensor> parts{a.mul(angles(cos, 0)).sub(b.mul(sines(0))),
                            a.mul(sines(1)).add(b.mul(angles(cos, 1)))};
  if (shape.interleaved) parts = {torch::stack(parts, -1).flatten(-2)};
  if (2 * pairs < x.size(-1)) parts.push_back(wide.slice(-1, 2 * pairs));
  return parts.size() == 1 ? parts.front() : torch::cat(parts, -1);
}

// The normalised values of q or k, in its dtype unless `fp64`.
Tensor normalize(const Shape& shape, const Tensors& inputs, Slot slot, bool fp64) {
  const Tensor& x = inputs[slot];
  if (shape.norm == Norm::none) return x;
  const Type wide = fp64 ? Type::fp64 : Type::fp32;
  const auto mean = [](const Tensor& values) {
    return torch::call("mean.dim", values, std::optional(Sizes{-1}), true);
  };
  Tensor y = (shape.across_heads ? x.flatten(2) : x).to(wide);
  if (shape.norm == Norm::layer) y = y.sub(mean(y));
  y = y.mul(torch::call("rsqrt", mean(y.square()).add(inputs.scalars[kEps])));
  if (shape.rounds_twice && !fp64) y = y.to(x.type()).to(wide);
  if (const Tensor& weight = inputs[slot == kQ ? kQNorm : kKNorm]; weight.defined()) {
    y = y.mul(weight.to(wide).add(inputs.scalars[kWeightOffset]));
  }
  if (const Tensor& bias = inputs[slot == kQ ? kQBias : kKBias]; bias.defined()) y = y.add(bias);
  return y.reshape(x.sizes()).to(fp64 ? wide : x.type());
}

// Each token's row of a table, to broadcast with q.
Tensor rows_of(const Tensor& table, const Shape& shape, const Tensors& inputs, const Tensor& q) {
  if (!shape.position_ids) return table.narrow(table.dim() - 3, 0, q.size(1));
  return table.index_select(0, inputs[kPositionIds].flatten()).view({q.size(0), q.size(1), 1, -1});
}

// The cache that `x` fills, whose slots are all in use.
Tensor cached(const Shape& shape, const Tensors& inputs, const Tensor& x, Slot scale) {
  const Tensor order = torch::call("argsort", inputs[kSlots].flatten(), 0);
  const Tensor sorted = x.flatten(0, 1).index_select(0, order).view(x.sizes());
  if (!shape.fp8_cache) return sorted;
  return torch::call("div.Tensor", sorted.to(Type::fp32), inputs[scale].unsqueeze(1)).to(Type::fp8);
}

Tensors eager(const Shape& shape, const Tensors& inputs, bool fp64) {
  const auto result_of = [&](Slot slot) {
    return turned(shape, inputs, normalize(shape, inputs, slot, fp64), fp64, false);
  };
  Tensors outputs;
  outputs[q_result(shape)] = result_of(kQ);
  if (inputs[kK].defined()) outputs[k_result(shape)] = result_of(kK);
  if (shape.append) outputs[kKCache] = cached(shape, inputs, outputs[kKCache], kKScale);
  if (shape.head_dim_v > 0) outputs[kVCache] = cached(shape, inputs, inputs[kV], kVScale);
  return outputs;
}

// One copy of a joint buffer: the least time in which q and k can be read and written.
Call bind_copy(const Tensors& inputs) {
  std::vector<Tensor> parts{inputs[kQ].flatten()};
  if (inputs[kK].defined()) parts.push_back(inputs[kK].flatten());
  return [joint = torch::cat(parts)] {
    Tensors outputs;
    outputs[kQOut] = joint.clone();
    return outputs;
  };
}

class RotaryHarness final : public Harness {
 public:
  [[nodiscard]] Tensors inputs(const Problem& problem, const InputOptions& options) const override {
    return rotary_inputs(problem, options);
  }

  [[nodiscard]] std::vector<std::size_t> streamed_slots() const override { return {kQ, kK, kV}; }

  [[nodiscard]] std::string_view reference_name() const override { return "rotary_torch"; }

  [[nodiscard]] Tensors reference(const Problem& problem, const Tensors& inputs,
                                  bool fp64) const override {
    return rotary_reference(problem, inputs, fp64);
  }

  [[nodiscard]] std::vector<Output> outputs(const Problem& problem) const override {
    const Shape shape(problem);
    const ErrorLimit limit = error_limit_of(shape);
    const Tolerance tolerance{limit.rtol, limit.atol};
    std::vector<Output> outputs{{q_result(shape), "q", tolerance}};
    const ErrorLimit of_keys = cache_limit_of(shape);
    if (shape.kv_heads != 0)
      outputs.push_back({k_result(shape), "k", {of_keys.rtol, of_keys.atol}});
    if (shape.head_dim_v > 0) outputs.push_back({kVCache, "v", {0, 0}});
    return outputs;
  }

  [[nodiscard]] std::vector<Baseline> baselines(const Problem& problem) const override {
    const auto bind_eager = [shape = Shape(problem)](const Tensors& inputs) -> Call {
      return [=] { return eager(shape, inputs, false); };
    };
    return {{"copy", bind_copy, true}, {"eager", bind_eager}};
  }
};

}  // namespace

Tensor turned(const Shape& shape, const Tensors& inputs, const Tensor& x, bool fp64,
              bool is_transposed) {
  if (shape.rotary_dim == 0) return x;
  const auto table = [&](int which) {
    const Tensor whole = shape.complex_tables ? inputs[kCos].slice(-1, which, Tensor::kEnd, 2)
                                              : inputs[kCos + which];
    const Tensor rows = rows_of(whole, shape, inputs, x);
    return fp64 ? rows.to(Type::fp64) : rows;
  };
  return rotate(x, table(0), table(1), shape, is_transposed).to(fp64 ? Type::fp64 : x.type());
}

Tensors rotary_inputs(const Problem& problem, const InputOptions& options) {
  const Shape shape(problem);
  Random random(options.seed);
  const auto normal = [&](const Sizes& sizes, DType dtype) {
    return random.normal(sizes, {type_of(dtype), options.device});
  };
  Tensors inputs;
  const auto with_heads = [&](std::int64_t count) {
    return normal({shape.batch, shape.seq_len, count, shape.head_dim}, shape.dtype);
  };
  if (options.fused_qkv) {
    const Tensor qkv = with_heads(shape.heads + std::int64_t{2} * shape.kv_heads);
    inputs[kQ] = qkv.narrow(2, 0, shape.heads);
    if (shape.kv_heads != 0) inputs[kK] = qkv.narrow(2, shape.heads, shape.kv_heads);
  } else {
    inputs[kQ] = with_heads(shape.heads);
    if (shape.kv_heads != 0) inputs[kK] = with_heads(shape.kv_heads);
  }

  const int positions = shape.seq_len + (shape.position_ids ? 100 : 0);
  for (const Buffer& buffer : op().buffers(problem)) {
    Tensor& tensor = inputs[buffer.slot];
    if (buffer.slot == kCos || buffer.slot == kSin) {
      tensor = normal({positions, 1, shape.table_columns()}, buffer.dtype);
    } else if (buffer.slot == kV) {
      tensor = normal(buffer.shape, buffer.dtype);
    } else if (buffer.slot == kSlots) {
      tensor = torch::int32_tensor(random.permutation(shape.batch * shape.seq_len), options.device)
                   .view(buffer.shape);
    } else if (buffer.slot == kKScale || buffer.slot == kVScale) {
      tensor = random.uniform(buffer.shape, 1, 2, {Type::fp32, options.device});
    } else if (buffer.slot >= kQNorm && !buffer.is_output) {
      tensor = random.uniform(buffer.shape, 0.5, 1.5, {type_of(buffer.dtype), options.device});
    }
  }
  inputs.scalars[kEps] = 1e-6;
  if (shape.position_ids) {
    std::vector<Tensor> samples(shape.batch);
    for (Tensor& ids : samples) {
      ids = torch::int32_tensor(random.permutation(positions), torch::kCpu)
                .slice(0, 0, shape.seq_len);
    }
    inputs[kPositionIds] = torch::stack(samples).to(Type::int64).to(options.device);
  }
  return inputs;
}

Tensors rotary_reference(const Problem& problem, const Tensors& inputs, bool fp64) {
  return eager(Shape(problem), inputs, fp64);
}

const Harness& rotary_harness() {
  static const RotaryHarness harness;
  return harness;
}

}  // namespace tilewright::worker
