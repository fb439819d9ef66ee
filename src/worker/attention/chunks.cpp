#include "worker/attention/chunks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cuda/cubin_cache.h"
#include "cuda/driver.h"
#include "libtorch/dispatcher.h"
#include "ops/check.h"
#include "ops/registry.h"
#include "worker/gpu.h"

namespace tilewright::worker {
namespace {

using torch::call;
using namespace attention;  // NOLINT(google-build-using-namespace): for the slots

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor packed_rows(const Tensor& tensor, const Tensor& offsets, std::int64_t index) {
  return tensor.slice(0, offsets[index].item<int>(), offsets[index + 1].item<int>());
}

// Scores are [heads, rows, keys].
void hide_keys(const Tensor& scores, const Shape& shape, const Tensors& inputs,
               const ScoreWindow& window, std::int64_t queries) {
  if (!shape.causal && shape.window == 0 && !shape.key_mask) return;
  const std::int64_t first = window.first_row + (shape.top_left ? 0 : window.keys - queries);
  const Tensor visible =
      visible_keys(shape, torch::arange(first, first + window.rows, scores.device()), window.keys);
  if (shape.key_mask)
    visible.logical_and_(inputs[kKeyMask][window.sequence].slice(0, 0, window.keys));
  scores.masked_fill_(visible.logical_not(), -kInfinity);
}

void weigh(Chunk& chunk, const Shape& shape, const Tensors& inputs, std::int64_t queries) {
  const ScoreWindow& window = chunk.window;
  const Sizes by_head{window.heads, window.rows, window.keys};
  const auto grouped = [&](const Tensor& tensor) {
    return tensor.reshape({chunk.q.size(0), chunk.q.size(1), tensor.size(-1)});
  };
  Tensor scores = call("bmm", chunk.q, chunk.k.transpose(1, 2));
  if (shape.uses("softcap")) {
    const double cap = inputs.scalars[kSoftcap];
    chunk.tanh = call("tanh_", scores.mul_(1 / cap));
    scores = chunk.tanh.mul(cap);
  }
  scores = scores.view(by_head);
  apply_masks(scores, shape, inputs, window);
  hide_keys(scores, shape, inputs, window, queries);
  if (inputs[kSinks].defined()) {
    const Tensor sinks = inputs[kSinks].narrow(0, window.first_head, window.heads).to(chunk.type);
    scores =
        torch::cat({scores, sinks.view({-1, 1, 1}).expand({window.heads, window.rows, 1})}, -1);
  }
  chunk.lse = grouped(call("logsumexp", scores, Sizes{-1}, true));
  const Tensor weights =
      grouped(call("softmax.int", scores, -1)).masked_fill_(chunk.lse.eq(-kInfinity), 0);
  chunk.weights = weights.narrow(-1, 0, window.keys);
  if (inputs[kSinks].defined()) chunk.sink_weight = weights.slice(-1, window.keys);
  if (shape.dropout) chunk.dropout = grouped(dropout_factors(inputs, window, chunk.type));
}

void cover_sequence(const Shape& shape, const Tensors& inputs, const Sequence& sequence,
                    ReferenceOptions options, const std::function<void(const Chunk&)>& visit) {
  const Tensor q = sequence.queries_of(inputs[kQ]);
  const Tensor k = sequence.keys_of(inputs[kK]), v = sequence.keys_of(inputs[kV]);
  const std::int64_t queries = q.size(0), keys = k.size(0), kv_heads = k.size(1);
  if (queries == 0) return;
  const std::int64_t group = q.size(1) / kv_heads,
                     row_scores = group * std::max<std::int64_t>(keys, 1);
  const std::int64_t row_step =
      std::clamp<std::int64_t>(options.max_scores / row_scores, 1, queries);
  const std::int64_t head_step =
      std::max<std::int64_t>(1, options.max_scores / (row_scores * row_step));
  const double given_scale = inputs.scalars[kScale];

  for (std::int64_t head = 0; head < kv_heads; head += head_step) {
    Chunk chunk{
        sequence,
        {sequence.index(), head * group, std::min(head_step, kv_heads - head) * group, 0, 0, keys},
        group,
        options.fp64 ? Type::fp64 : Type::fp32,
        given_scale != 0 ? given_scale : 1 / std::sqrt(q.size(-1))};
    chunk.k = chunk.keys_part_of(k).to(chunk.type).contiguous();
    chunk.v = chunk.keys_part_of(v).to(chunk.type).contiguous();
    for (std::int64_t row = 0; row < queries; row += row_step) {
      chunk.window.first_row = row;
      chunk.window.rows = std::min(row_step, queries - row);
      chunk.q = chunk.read(q).mul(chunk.scale);
      weigh(chunk, shape, inputs, queries);
      visit(chunk);
    }
  }
}

}  // namespace

Tensor Sequence::queries_of(const Tensor& tensor) const {
  return shape_->packed ? packed_rows(tensor, (*inputs_)[kCuSeqlensQ], index_) : tensor[index_];
}

Tensor Sequence::rows_of(const Tensor& tensor) const {
  return queries_of(tensor.transpose(-1, -2).unsqueeze(-1));
}

Tensor Sequence::keys_of(const Tensor& tensor) const {
  const Tensors& inputs = *inputs_;
  const std::int64_t used = shape_->kv_lens ? inputs[kKvLens][index_].item<int>() : INT32_MAX;
  if (shape_->page_size != 0) {
    const std::int64_t pages = (used + shape_->page_size - 1) / shape_->page_size;
    const Tensor table = inputs[kBlockTable][index_].slice(0, 0, pages);
    return tensor.index_select(0, table).flatten(0, 1).slice(0, 0, used);
  }
  return (shape_->packed ? packed_rows(tensor, inputs[kCuSeqlensK], index_) : tensor[index_])
      .slice(0, 0, used);
}

Tensor Chunk::part_of(const Tensor& queries) const {
  return queries.narrow(0, window.first_row, window.rows)
      .narrow(1, window.first_head, window.heads);
}

Tensor Chunk::read(const Tensor& queries) const {
  return part_of(queries).transpose(0, 1).to(type).reshape(
      {window.heads / group_size, group_size * window.rows, queries.size(-1)});
}

void Chunk::write(const Tensor& queries, const Tensor& values) const {
  part_of(queries).copy_(
      values.view({window.heads, window.rows, queries.size(-1)}).transpose(0, 1));
}

Tensor Chunk::keys_part_of(const Tensor& keys) const {
  return keys.narrow(1, window.first_head / group_size, window.heads / group_size).transpose(0, 1);
}

void for_each_chunk(const Shape& shape, const Tensors& inputs, ReferenceOptions options,
                    const std::function<void(const Chunk&)>& visit) {
  if (options.max_scores == 0) {
    // Several tensors of that size are alive at once. Larger chunks gain no speed.
    constexpr std::int64_t kLeastBytes = std::int64_t{1} << 24;
    constexpr std::int64_t kMostBytes = std::int64_t{1} << 30;
    options.max_scores = std::clamp(free_bytes(inputs.device()) / 16, kLeastBytes, kMostBytes) /
                         (options.fp64 ? 8 : 4);
  }
  const std::int64_t batch = shape.packed ? inputs[kCuSeqlensQ].size(0) - 1 : inputs[kQ].size(0);
  for (std::int64_t index = 0; index < batch; ++index) {
    cover_sequence(shape, inputs, Sequence(shape, inputs, index), options, visit);
  }
}

void run_plain_kernel(const Problem& problem, Tensors call, const Tensors& outputs) {
  const Gpu gpu = cuda::describe_device(std::max(call.device().index, 0));
  const ReferenceKernel reference = find_op(problem.op).reference_kernel(problem, gpu);
  const std::unique_ptr<Plan> plan =
      reference.load(cuda::CubinCache().find_or_compile(reference.source).cubin);
  for (const Slot slot : {kQ, kK, kV, kOut, kLse, kDOut, kDLse}) {
    if (call[slot].defined()) call[slot] = call[slot].contiguous();
  }
  for (std::size_t slot = 0; slot < outputs.slots.size(); ++slot) {
    if (outputs[slot].defined()) call[slot] = outputs[slot].to(Type::fp32);
  }
  launch(*plan, call);
  synchronize(call.device());  // before the kernel is unloaded
  for (std::size_t slot = 0; slot < outputs.slots.size(); ++slot) {
    if (outputs[slot].defined()) outputs[slot].copy_(call[slot]);
  }
}

}  // namespace tilewright::worker
