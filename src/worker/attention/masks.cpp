#include "worker/attention/masks.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "attention/dropout.cuh"
#include "libtorch/dispatcher.h"
#include "ops/attention/cost.h"

namespace tilewright::worker {
namespace {

using torch::call;
using namespace attention;  // NOLINT(google-build-using-namespace): for the slots

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor quotient(const Tensor& numbers, std::int64_t divisor) {
  return call("floor_divide", numbers,
              torch::full({1}, static_cast<double>(divisor), numbers.options()));
}

// Each row's last column, if the last row ends at the last column: [rows, 1].
Tensor diagonal(std::int64_t rows, std::int64_t columns, torch::Device device) {
  return quotient(torch::arange(1, rows + 1, device).mul(columns).sub(1), rows).unsqueeze(1);
}

Tensor dense_mask(const Buffer& buffer, int queries, const InputOptions& options, Random& random) {
  const std::int64_t rows = buffer.shape[2], keys = buffer.shape[3];
  const Tensor key = torch::arange(0, keys, options.device);
  const Tensor row = torch::arange(0, rows, options.device).unsqueeze(1);
  const bool is_bias = buffer.dtype != DType::boolean;
  const torch::Options kind{type_of(buffer.dtype), options.device};
  Tensor mask =
      is_bias ? random.normal(buffer.shape, kind) : random.uniform(buffer.shape, 0, 2, kind);
  if (options.nearly_full) {
    // For many queries, a bias by key is padding.
    if (is_bias && rows < queries)
      return mask.zero_().masked_fill_(key.ge(keys - keys / 64), -kInfinity);
    return is_bias ? mask : mask.copy_(key.le(row.add(keys - rows)).expand(buffer.shape));
  }
  constexpr int kStripe = 200;
  const Tensor stripes = quotient(key, kStripe).add(quotient(row, std::int64_t{2} * kStripe));
  const Tensor kinds = stripes.sub(quotient(stripes, 3).mul(3));
  mask.masked_fill_(kinds.eq(1), is_bias ? 0 : 1);
  return mask.masked_fill_(kinds.eq(2), is_bias ? -kInfinity : 0);
}

Tensor block_mask(const Buffer& buffer, torch::Device device, Random& random) {
  const Tensor column = torch::arange(0, buffer.shape[3], device);
  return random.uniform(buffer.shape, 0, 1, {Type::fp32, device})
      .lt(kMadeUpDensity)
      .masked_fill_(column.eq(diagonal(buffer.shape[2], buffer.shape[3], device)), 1);
}

void draw_block_lists(Tensors& inputs, const Sizes& sizes, torch::Device device) {
  const Tensor last = diagonal(sizes[2], sizes[3], device).to(Type::int32);
  inputs[kFullCounts] = last.view({1, 1, -1});
  inputs[kFullIndexes] = torch::arange(0, sizes[3], device).to(Type::int32).expand(sizes).clone();
  inputs[kPartialCounts] = inputs[kFullCounts].clone().fill_(1);
  inputs[kPartialIndexes] = last.expand(sizes).clone();
}

// A tensor that broadcasts to `rank` axes, for one sequence and some heads.
Tensor heads_of(Tensor tensor, int rank, const ScoreWindow& window) {
  while (tensor.dim() < rank) tensor = tensor.unsqueeze(0);
  tensor = tensor[tensor.size(0) == 1 ? 0 : window.sequence];
  return tensor.size(0) == 1 ? tensor : tensor.narrow(0, window.first_head, window.heads);
}

// An element for each of the window's rows, along axis 1.
Tensor rows_of(const Tensor& tensor, int block_m, const ScoreWindow& window) {
  if (tensor.size(1) == 1) return tensor;
  const Tensor rows =
      torch::arange(window.first_row, window.first_row + window.rows, tensor.device());
  return tensor.index_select(1, quotient(rows, block_m));
}

Tensor keys_of(const Tensor& tensor, int block_n, const ScoreWindow& window) {
  if (tensor.size(2) == 1) return tensor;
  return tensor.index_select(2, quotient(torch::arange(0, window.keys, tensor.device()), block_n));
}

// Boolean [heads or 1, rows of blocks, columns of blocks].
Tensor listed_blocks(const Tensor& counts, const Tensor& indexes, std::int64_t columns) {
  const torch::Device device = indexes.device();
  const Tensor is_in_use = torch::arange(0, indexes.size(2), device).lt(counts.unsqueeze(2));
  const Tensor is_named = indexes.unsqueeze(3).eq(torch::arange(0, columns, device));
  return call("any.dim", call("logical_and", is_named, is_in_use.unsqueeze(3)), 2, false);
}

Tensor kept_blocks(const Shape& shape, const Tensors& inputs, const ScoreWindow& window) {
  if (shape.block_mask) return heads_of(inputs[kBlockMask], 4, window);
  const auto listed = [&](Slot counts, Slot indexes) {
    return listed_blocks(heads_of(inputs[counts], 3, window), heads_of(inputs[indexes], 4, window),
                         window.keys / shape.block_n + 2);
  };
  const Tensor partial = listed(kPartialCounts, kPartialIndexes);
  if (!inputs[kFullCounts].defined()) return partial;
  return call("logical_or", partial, listed(kFullCounts, kFullIndexes));
}

}  // namespace

void draw_masks(Tensors& inputs, const Problem& problem, const InputOptions& options,
                Random& random) {
  for (const Buffer& buffer : op().buffers(problem)) {
    if (buffer.is_output) continue;
    if (buffer.slot == kMask)
      inputs[kMask] = dense_mask(buffer, problem.size("seq_len"), options, random);
    if (buffer.slot == kBlockMask) inputs[kBlockMask] = block_mask(buffer, options.device, random);
    if (buffer.slot == kFullIndexes) draw_block_lists(inputs, buffer.shape, options.device);
  }
}

void apply_masks(const Tensor& scores, const Shape& shape, const Tensors& inputs,
                 const ScoreWindow& window) {
  if (shape.mask != MaskKind::none) {
    const Tensor mask = keys_of(rows_of(heads_of(inputs[kMask], 4, window), 1, window), 1, window);
    if (shape.mask == MaskKind::boolean) {
      scores.masked_fill_(mask.logical_not(), -kInfinity);
    } else {
      scores.add_(mask.to(scores.type()));
    }
  }
  if (shape.has_blocks()) {
    const Tensor hidden = kept_blocks(shape, inputs, window).logical_not();
    scores.masked_fill_(keys_of(rows_of(hidden, shape.block_m, window), shape.block_n, window),
                        -kInfinity);
  }
}

void add_to_mask(const Tensor& d_mask, const Tensor& d_scores, const ScoreWindow& window) {
  Tensor part = heads_of(d_mask, 4, window);
  if (part.size(1) > 1) part = part.narrow(1, window.first_row, window.rows);
  if (part.size(2) > 1) part = part.narrow(2, 0, window.keys);
  Tensor sums = d_scores;
  for (int axis = 0; axis < 3; ++axis) {
    if (part.size(axis) == 1)
      sums = call("sum.dim_IntList", sums, std::optional(Sizes{axis}), true);
  }
  part.add_(sums);
}

// The draws are part of the op's definition, so they come from the kernels' own code.
Tensor dropout_factors(const Tensors& inputs, const ScoreWindow& window, Type type) {
  const Tensor seed = inputs[kDropoutSeed].to(torch::kCpu);
  const double chance = inputs.scalars[kDropoutP];
  const kernel::Dropout dropout{static_cast<const kernel::u64*>(seed.data_ptr()),
                                static_cast<kernel::u32>(chance * 0x1p32), 0};
  const Tensor kept = torch::empty({window.heads, window.rows, window.keys}, {Type::boolean});
  bool* next = static_cast<bool*>(kept.data_ptr());
  for (std::int64_t row = 0; row < window.heads * window.rows; ++row) {
    const kernel::u32 bits = dropout.row_bits(
        {static_cast<int>(window.sequence), static_cast<int>(window.first_head + row / window.rows),
         static_cast<int>(window.first_row + row % window.rows)});
    for (int key = 0; key < window.keys; ++key) *next++ = dropout.keeps(bits, key);
  }
  return kept.to(inputs.device()).to(type).mul_(1 / (1 - chance));
}

}  // namespace tilewright::worker
