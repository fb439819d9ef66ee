
#include <algorithm>
#include <cmath>
#include <limits>

#include "cuda/cubin_cache.h"
#include "cuda/driver.h"
#include "libtorch/dispatcher.h"
#include "ops/check.h"
#include "worker/attention/attention.h"
#include "worker/attention/masks.h"
#include "worker/gpu.h"

namespace tilewright::worker {
namespace {

using torch::call;
using namespace attention;  // NOLINT(google-build-using-namespace): for the slots

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Views of one sequence, whatever the batch's layout.
struct Sequence {
  std::int64_t index = 0;
  Tensor q, out;    // [queries, heads, head_dim]
  Tensor k, v;      // [keys in use, kv_heads, head_dim]
  Tensor lse;       // [heads, queries], or undefined
  Tensor key_mask;  // [keys in use], or undefined
  Tensor sinks;     // [heads], or undefined
};

Tensor packed_rows(const Tensor& tensor, int dim, const Tensor& offsets, std::int64_t index) {
  return tensor.slice(dim, offsets[index].item<int>(), offsets[index + 1].item<int>());
}

Sequence sequence_of(const Shape& shape, const Tensors& inputs, const Tensors& outputs,
                     std::int64_t index) {
  const auto queries_of = [&](const Tensor& tensor, int dim) {
    return shape.packed ? packed_rows(tensor, dim, inputs[kCuSeqlensQ], index) : tensor[index];
  };
  const auto keys_of = [&](const Tensor& tensor) {
    const std::int64_t used = shape.kv_lens ? inputs[kKvLens][index].item<int>() : INT32_MAX;
    if (shape.page_size != 0) {
      const std::int64_t pages = (used + shape.page_size - 1) / shape.page_size;
      const Tensor table = inputs[kBlockTable][index].slice(0, 0, pages);
      return tensor.index_select(0, table).flatten(0, 1).slice(0, 0, used);
    }
    return (shape.packed ? packed_rows(tensor, 0, inputs[kCuSeqlensK], index) : tensor[index])
        .slice(0, 0, used);
  };
  Sequence sequence;
  sequence.index = index;
  sequence.q = queries_of(inputs[kQ], 0);
  sequence.out = queries_of(outputs[kOut], 0);
  sequence.k = keys_of(inputs[kK]);
  sequence.v = keys_of(inputs[kV]);
  if (shape.lse) sequence.lse = queries_of(outputs[kLse], 1);
  if (shape.key_mask) sequence.key_mask = inputs[kKeyMask][index].slice(0, 0, sequence.k.size(0));
  sequence.sinks = inputs[kSinks];
  return sequence;
}

// Boolean [rows, keys], or undefined where every key is seen.
Tensor hidden_keys(const Shape& shape, const Sequence& sequence, std::int64_t first_row,
                   std::int64_t rows) {
  if (!shape.causal && shape.window == 0 && !shape.key_mask) return {};
  const std::int64_t keys = sequence.k.size(0);
  const std::int64_t first = first_row + (shape.top_left ? 0 : keys - sequence.q.size(0));
  const Tensor visible =
      visible_keys(shape, torch::arange(first, first + rows, sequence.q.device()), keys);
  if (shape.key_mask) visible.logical_and_(sequence.key_mask);
  return visible.logical_not();
}

// Undefined if every row sees some key.
Tensor blind_rows(const Tensor& scores, const Shape& shape, const Tensor& hidden) {
  if (!hidden.defined() && !shape.is_listed()) return {};
  return call("amax", scores, Sizes{-1}, true).eq(-kInfinity);
}

void attend(const Shape& shape, const Tensors& inputs, const Sequence& sequence, double scale,
            std::int64_t max_scores) {
  const std::int64_t queries = sequence.q.size(0);
  const std::int64_t keys = sequence.k.size(0);
  if (keys == 0 && shape.lse && sequence.sinks.defined())
    sequence.lse.copy_(sequence.sinks.unsqueeze(1));
  if (queries == 0 || keys == 0) return;
  const std::int64_t kv_heads = sequence.k.size(1);
  const std::int64_t group = sequence.q.size(1) / kv_heads;
  const std::int64_t row_step = std::clamp<std::int64_t>(max_scores / (group * keys), 1, queries);
  const std::int64_t head_step = std::max<std::int64_t>(1, max_scores / (group * keys * row_step));
  const auto head_major = [&](const Tensor& tensor) {
    return tensor.transpose(0, 1).to(sequence.out.type()).contiguous();
  };

  for (std::int64_t head = 0; head < kv_heads; head += head_step) {
    const std::int64_t heads = std::min(head_step, kv_heads - head);
    const Tensor k = head_major(sequence.k.narrow(1, head, heads));
    const Tensor v = head_major(sequence.v.narrow(1, head, heads));
    for (std::int64_t row = 0; row < queries; row += row_step) {
      const std::int64_t rows = std::min(row_step, queries - row);
      const auto chunk_of = [&](const Tensor& tensor) {
        return tensor.narrow(0, row, rows).narrow(1, head * group, heads * group);
      };
      // The heads of a group share their keys, so they are more rows of one product.
      const Tensor q = head_major(chunk_of(sequence.q)).mul(scale);
      Tensor scores = call("bmm", q.view({heads, group * rows, -1}), k.transpose(1, 2))
                          .view({heads * group, rows, keys});
      const double cap = inputs.scalars[kSoftcap];
      if (shape.uses("softcap")) call("tanh_", scores.mul_(1 / cap)).mul_(cap);
      apply_masks(scores, shape, inputs,
                  {sequence.index, head * group, heads * group, row, rows, keys});
      const Tensor hidden = hidden_keys(shape, sequence, row, rows);
      if (hidden.defined()) scores.masked_fill_(hidden, -kInfinity);
      const Tensor is_blind = blind_rows(scores, shape, hidden);
      if (sequence.sinks.defined()) {
        const Tensor sinks =
            sequence.sinks.narrow(0, head * group, heads * group).to(scores.type());
        scores = torch::cat({scores, sinks.view({-1, 1, 1}).expand({heads * group, rows, 1})}, -1);
      }
      if (shape.lse) {
        chunk_of(sequence.lse.transpose(0, 1))
            .copy_(call("logsumexp", scores, Sizes{-1}).transpose(0, 1));
      }
      const Tensor weights =
          call("softmax.int", scores, -1).view({heads, group * rows, -1}).narrow(-1, 0, keys);
      const Tensor out = call("bmm", weights, v).view({heads * group, rows, -1});
      if (is_blind.defined()) out.masked_fill_(is_blind, 0);
      chunk_of(sequence.out).copy_(out.transpose(0, 1));
    }
  }
}

// PyTorch cannot run a user's variant, so the plain kernel of the first-use check does, in fp32.
void attend_by_kernel(const Problem& problem, Tensors call, const Tensors& outputs) {
  const Gpu gpu = cuda::describe_device(std::max(call.device().index, 0));
  const ReferenceKernel reference = op().reference_kernel(problem, gpu);
  const std::unique_ptr<Plan> plan =
      reference.load(cuda::CubinCache().find_or_compile(reference.source).cubin);
  for (const Slot slot : {kQ, kK, kV}) call[slot] = call[slot].contiguous();
  for (const Slot slot : {kOut, kLse}) {
    if (outputs[slot].defined()) call[slot] = outputs[slot].to(Type::fp32);
  }
  launch(*plan, call);
  synchronize(call.device());  // before the kernel is unloaded
  for (const Slot slot : {kOut, kLse}) {
    if (outputs[slot].defined()) outputs[slot].copy_(call[slot]);
  }
}

}  // namespace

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
  if (options.max_scores == 0) {
    // Scores, probabilities and the mask are alive at once. Larger chunks gain no speed.
    constexpr std::int64_t kLeastBytes = std::int64_t{1} << 24;
    constexpr std::int64_t kMostBytes = std::int64_t{1} << 30;
    options.max_scores =
        std::clamp(free_bytes(q.device()) / 8, kLeastBytes, kMostBytes) / (options.fp64 ? 8 : 4);
  }

  Tensors outputs;
  Sizes sizes = q.sizes();
  sizes.back() = shape.head_dim_v;
  outputs[kOut] = torch::full(sizes, 0, wide);
  if (shape.lse) {
    outputs[kLse] = torch::full(q.select(-1, 0).transpose(-1, -2).sizes(), -kInfinity, wide);
  }
  if (shape.uses("variant")) {
    attend_by_kernel(problem, inputs, outputs);
    return outputs;
  }
  const double given_scale = inputs.scalars[kScale];
  const double scale = given_scale != 0 ? given_scale : 1 / std::sqrt(q.size(-1));
  const std::int64_t batch = shape.packed ? inputs[kCuSeqlensQ].size(0) - 1 : q.size(0);
  for (std::int64_t index = 0; index < batch; ++index) {
    attend(shape, inputs, sequence_of(shape, inputs, outputs, index), scale, options.max_scores);
  }
  return outputs;
}

}  // namespace tilewright::worker
