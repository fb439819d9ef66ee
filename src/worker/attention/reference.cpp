#include <limits>
#include <optional>

#include "libtorch/dispatcher.h"
#include "worker/attention/attention.h"
#include "worker/attention/chunks.h"
#include "worker/attention/density.h"

namespace tilewright::worker {

using torch::call;
using namespace attention;  // NOLINT(google-build-using-namespace): for the slots

Tensor visible_keys(const Shape& shape, const Tensor& positions, std::int64_t keys) {
  const Tensor key = torch::arange(0, keys, positions.device());
  const Tensor position = positions.unsqueeze(1);
  Tensor visible = torch::full({positions.size(0), keys}, 1, positions.options().of(Type::boolean));
  if (shape.causal) visible.logical_and_(key.le(position));
  if (shape.window != 0) {
    visible.logical_and_(key.gt(position.sub(shape.window)));
    visible.logical_and_(key.lt(position.add(shape.window)));
  }
  return visible;
}

Tensors attention_reference(const Problem& problem, const Tensors& inputs,
                            ReferenceOptions options) {
  const Shape shape(problem);
  const Tensor& q = inputs[kQ];
  const torch::Options wide = q.options().of(options.fp64 ? Type::fp64 : Type::fp32);
  Tensors outputs;
  Sizes sizes = q.sizes();
  sizes.back() = shape.head_dim_v;
  outputs[kOut] = torch::full(sizes, 0, wide);
  if (shape.lse) {
    outputs[kLse] = torch::full(q.select(-1, 0).transpose(-1, -2).sizes(),
                                -std::numeric_limits<double>::infinity(), wide);
  }
  if (shape.uses("variant")) {
    run_plain_kernel(problem, inputs, outputs);
    return outputs;
  }
  Tensors plain = inputs;
  if (shape.density) outputs[kBlockMask] = plain[kBlockMask] = chosen_blocks(shape, inputs);
  if (shape.shared_kv) plain[kV] = plain[kK].narrow(-1, 0, shape.head_dim_v);
  if (shape.fp8_cache) {
    plain[kK] = plain[kK].to(wide.type).mul_(inputs[kKScale].unsqueeze(1));
    plain[kV] = plain[kV].to(wide.type).mul_(inputs[kVScale].unsqueeze(1));
  }
  for_each_chunk(shape, plain, options, [&](const Chunk& chunk) {
    const Tensor weights = shape.dropout ? chunk.weights.mul(chunk.dropout) : chunk.weights;
    chunk.write(chunk.sequence.queries_of(outputs[kOut]), call("bmm", weights, chunk.v));
    if (shape.lse) chunk.write(chunk.sequence.rows_of(outputs[kLse]), chunk.lse);
  });
  if (shape.density) add_dropped_blocks(shape, inputs, outputs);
  return outputs;
}

Tensors backward_reference(const Problem& problem, const Tensors& inputs,
                           ReferenceOptions options) {
  const backward::Shape shape(problem);
  const torch::Options wide = inputs[kQ].options().of(options.fp64 ? Type::fp64 : Type::fp32);
  Tensors outputs;
  for (const auto& [slot, like] : gradient_slots(shape))
    outputs[slot] = torch::full(inputs[like].sizes(), 0, wide);
  if (shape.uses("variant")) {
    run_plain_kernel(problem, inputs, outputs);
    return outputs;
  }
  for_each_chunk(shape, inputs, options, [&](const Chunk& chunk) {
    const Sequence& sequence = chunk.sequence;
    const ScoreWindow& window = chunk.window;
    const auto sum_of_rows = [](const Tensor& values) {
      return call("sum.dim_IntList", values, std::optional(Sizes{-1}), true);
    };
    const Tensor d_out = chunk.read(sequence.queries_of(inputs[kDOut]));
    Tensor delta = sum_of_rows(d_out.mul(chunk.read(sequence.queries_of(inputs[kOut]))));
    if (shape.lse) delta = delta.sub(chunk.read(sequence.rows_of(inputs[kDLse])));
    const Tensor kept = shape.dropout ? chunk.weights.mul(chunk.dropout) : chunk.weights;
    const Tensor d_scores =
        call("bmm", d_out, chunk.v.transpose(1, 2)).mul_(kept).sub(chunk.weights.mul(delta));
    if (shape.mask_grad)
      add_to_mask(outputs[kDMask], d_scores.view({window.heads, window.rows, window.keys}), window);
    if (chunk.sink_weight.defined()) {
      const Tensor shares =
          sum_of_rows(chunk.sink_weight.mul(delta).view({window.heads, window.rows}));
      outputs[kDSinks].narrow(0, window.first_head, window.heads).add_(shares.flatten().mul_(-1));
    }
    if (chunk.tanh.defined()) d_scores.mul_(chunk.tanh.square().mul_(-1).add(1));
    chunk.write(sequence.queries_of(outputs[kDQ]),
                call("bmm", d_scores, chunk.k).mul_(chunk.scale));
    chunk.keys_part_of(sequence.keys_of(outputs[kDK]))
        .add_(call("bmm", d_scores.transpose(1, 2), chunk.q));
    chunk.keys_part_of(sequence.keys_of(outputs[kDV]))
        .add_(call("bmm", kept.transpose(1, 2), d_out));
  });
  return outputs;
}

std::vector<std::pair<Slot, Slot>> gradient_slots(const backward::Shape& shape) {
  std::vector<std::pair<Slot, Slot>> slots{{kDQ, kQ}, {kDK, kK}, {kDV, kV}};
  if (shape.mask_grad) slots.emplace_back(kDMask, kMask);
  if (shape.uses("sinks")) slots.emplace_back(kDSinks, kSinks);
  return slots;
}

}  // namespace tilewright::worker
