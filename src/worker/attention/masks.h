#pragma once

#include <cstdint>

#include "ops/attention/attention.h"
#include "worker/inputs.h"
#include "worker/random.h"
#include "worker/tensors.h"

// Dense masks, block masks and block lists: made up for a tuning, and read by the reference.
namespace tilewright::worker {

// A boolean mask and block lists are causal, an additive mask is a random bias, and a block mask
// keeps blocks at random. Unless the options say nearly full, a dense mask has blocks of each kind.
void draw_masks(Tensors& inputs, const Problem& problem, const InputOptions& options,
                Random& random);

// Some scores of one sequence.
struct ScoreWindow {
  std::int64_t sequence, first_head, heads, first_row, rows, keys;
};

// Applies them to scores of [heads, rows, keys].
void apply_masks(const Tensor& scores, const attention::Shape& shape, const Tensors& inputs,
                 const ScoreWindow& window);

// Adds the gradients of such scores to that of a dense mask, summed where it is broadcast.
void add_to_mask(const Tensor& d_mask, const Tensor& d_scores, const ScoreWindow& window);

// What dropout multiplies their weights by.
Tensor dropout_factors(const Tensors& inputs, const ScoreWindow& window, Type type);

}  // namespace tilewright::worker
