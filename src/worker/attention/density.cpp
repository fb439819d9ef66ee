#include "worker/attention/density.h"

#include <cmath>
#include <limits>
#include <optional>

#include "attention/density/parameters.cuh"
#include "libtorch/dispatcher.h"
#include "ops/attention/binding.h"
#include "ops/attention/cost.h"

namespace tilewright::worker {
namespace {

using torch::call;
using namespace attention;  // NOLINT(google-build-using-namespace): for the slots

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kGroup = kernel::DensityParameters::kGroup;

Tensor sum_along(const Tensor& tensor, int axis) {
  return call("sum.dim_IntList", tensor, std::optional(Sizes{axis}), false);
}

// [runs, size, ...] from [tokens, ...], with zeros after the last token.
Tensor in_runs(const Tensor& tensor, std::int64_t size) {
  Sizes sizes = tensor.sizes();
  sizes[0] = (sizes[0] + size - 1) / size * size;
  const Tensor padded = torch::full(sizes, 0, tensor.options());
  padded.narrow(0, 0, tensor.size(0)).copy_(tensor);
  sizes[0] /= size;
  sizes.insert(sizes.begin() + 1, size);
  return padded.view(sizes);
}

// For each of `count` tokens, its run's entry along an axis.
Tensor repeated(const Tensor& tensor, int axis, std::int64_t size, std::int64_t count) {
  const Tensor runs = torch::arange(0, tensor.size(axis), tensor.device());
  return tensor.index_select(
      axis, runs.unsqueeze(1).expand({runs.size(0), size}).flatten().narrow(0, 0, count));
}

// One head's tokens in runs. Means are rounded as the tensor is.
struct Pooled {
  Pooled(const Tensors& inputs, Slot slot, std::int64_t batch, std::int64_t head, int size,
         Type type) {
    const Tensor tokens = inputs[slot][batch].select(1, head);
    const bool is_padded = slot != kQ && inputs[kKeyMask].defined();
    const Tensor present =
        is_padded ? inputs[kKeyMask][batch]
                  : torch::full({tokens.size(0)}, 1, tokens.options().of(Type::boolean));
    is_absent = in_runs(present, size).logical_not();
    runs = in_runs(tokens.to(type), size).masked_fill_(is_absent.unsqueeze(2), 0);
    counts = sum_along(is_absent.logical_not().to(type), 1);
    means = call("div.Tensor", sum_along(runs, 1), counts.add(counts.eq(0).to(type)).unsqueeze(1))
                .to(tokens.type())
                .to(type);
  }

  [[nodiscard]] Tensor farthest() const {
    const Tensor distances =
        sum_along(runs.sub(means.unsqueeze(1)).square(), 2).masked_fill_(is_absent, -1);
    const Tensor places = call("argmax", distances, std::optional<std::int64_t>(1), false);
    return runs.flatten(0, 1).index_select(
        0, torch::arange(0, runs.size(0), runs.device()).mul(runs.size(1)).add(places));
  }

  Tensor is_absent, runs, counts, means;
};

double scale_of(const Tensors& inputs) {
  const double given = inputs.scalars[kScale];
  return given != 0 ? given : 1 / std::sqrt(inputs[kQ].size(-1));
}

Tensor shares_of(const Shape& shape, const Tensors& inputs, std::int64_t batch, std::int64_t head) {
  const Pooled queries(inputs, kQ, batch, head, kGroup, Type::fp32);
  const Pooled keys(inputs, kK, batch, head / shape.group_size(), kGroup, Type::fp32);
  const Tensor summaries = torch::stack({keys.means, keys.farthest()}, 1).flatten(0, 1);
  const Tensor counts = torch::stack({keys.counts, keys.counts.gt(0).to(Type::fp32)}, 1).flatten();
  const Tensor scores = call("mm", queries.means, summaries.transpose(0, 1)).mul_(scale_of(inputs));
  const Tensor weights =
      call("softmax.int", scores.add(call("log", counts)), -1).mul(queries.counts.unsqueeze(1));
  const Tensor by_row = sum_along(in_runs(call("nan_to_num", weights), shape.block_m / kGroup), 1);
  return sum_along(in_runs(by_row.transpose(0, 1), 2 * shape.block_n / kGroup), 1).transpose(0, 1);
}

Tensor always_kept(const Shape& shape, const Tensors& inputs, std::int64_t rows,
                   std::int64_t columns) {
  const Tensor query = torch::arange(0, rows, inputs.device()).mul(shape.block_m).unsqueeze(1);
  const Tensor key = torch::arange(0, columns, inputs.device()).mul(shape.block_n);
  const Tensor ahead = key.sub(query.add(inputs[kK].size(1) - inputs[kQ].size(1)));
  const Tensor is_near =
      ahead.gt(-2 * shape.block_n).logical_and_(ahead.lt(shape.block_m + shape.block_n));
  return call("logical_or", is_near, call("minimum", query, key).lt(inputs.scalars[kDenseTokens]));
}

}  // namespace

void separate_shares(Tensors& inputs, const Shape& shape, InputKind kind, Random& random) {
  const bool is_hard = kind != InputKind::published && kind != InputKind::normal;
  inputs.scalars[kDensity] = is_hard ? 1 : kMadeUpDensity;
  if (is_hard) return;

  // Queries cancel in pairs, except in channel 1. There each block's keys have a level of their
  // own.
  const Tensor& q = inputs[kQ];
  const std::int64_t paired = shape.seq_len / 2 * std::int64_t{2};
  q.slice(1, 1, paired, 2).copy_(q.slice(1, 0, paired, 2).mul(-1));
  q.slice(1, paired).zero_();
  q.select(-1, 1).fill_(2);
  const int columns = kernel::ceil_div(shape.kv_len, shape.block_n);
  const int quota = Density{kMadeUpDensity}.quota(columns);
  const Tensor ranks =
      torch::int32_tensor(random.permutation(columns), inputs.device()).to(Type::fp32);
  // Steps of 1% differ in 16 bits. Levels far from the last chosen one may be equal.
  const Tensor levels = call("exp2", ranks.sub(quota).mul(-1.0 / 64).add(1));
  levels.masked_fill_(levels.gt(4), 4);
  inputs[kK].select(-1, 1).copy_(repeated(levels, 0, shape.block_n, shape.kv_len).unsqueeze(1));
}

Tensor chosen_blocks(const Shape& shape, const Tensors& inputs) {
  const Tensor& q = inputs[kQ];
  const int rows = kernel::ceil_div(static_cast<int>(q.size(1)), shape.block_m);
  const int columns = kernel::ceil_div(static_cast<int>(inputs[kK].size(1)), shape.block_n);
  const int quota = Density{inputs.scalars[kDensity]}.quota(columns);
  const Tensor always = always_kept(shape, inputs, rows, columns);
  Tensor table = torch::empty({q.size(0), q.size(2), rows, columns}, q.options().of(Type::boolean));
  for (std::int64_t batch = 0; batch < q.size(0) && columns > 0; ++batch) {
    for (std::int64_t head = 0; head < q.size(2); ++head) {
      const Tensor order =
          call("argsort.stable", shares_of(shape, inputs, batch, head), true, 1, true);
      table[batch][head].copy_(call("logical_or", call("argsort", order, 1).lt(quota), always));
    }
  }
  return table;
}

void add_dropped_blocks(const Shape& shape, const Tensors& inputs, const Tensors& outputs) {
  const Tensor& q = inputs[kQ];
  const Type type = outputs[kOut].type();
  for (std::int64_t batch = 0; batch < q.size(0); ++batch) {
    for (std::int64_t head = 0; head < q.size(2); ++head) {
      const Pooled keys(inputs, kK, batch, head / shape.group_size(), shape.block_n, type);
      const Pooled values(inputs, kV, batch, head / shape.group_size(), shape.block_n, type);
      const Tensor out = outputs[kOut][batch].select(1, head), lse = outputs[kLse][batch][head];
      const Tensor dropped =
          call("mm", q[batch].select(1, head).to(type), keys.means.transpose(0, 1))
              .mul_(scale_of(inputs))
              .add(call("log", keys.counts));
      dropped.masked_fill_(repeated(outputs[kBlockMask][batch][head], 0, shape.block_m, q.size(1)),
                           -kInfinity);
      const Tensor scores = torch::cat({lse.unsqueeze(1), dropped}, 1);
      lse.copy_(call("logsumexp", scores, Sizes{1}, false));
      const Tensor weights =
          call("softmax.int", scores, 1).masked_fill_(lse.eq(-kInfinity).unsqueeze(1), 0);
      out.copy_(
          out.mul(weights.narrow(1, 0, 1)).add(call("mm", weights.slice(1, 1), values.means)));
    }
  }
}

}  // namespace tilewright::worker
