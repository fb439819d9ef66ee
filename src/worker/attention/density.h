#pragma once

#include "worker/attention/attention.h"
#include "worker/random.h"

// The reference of the key `density`.
namespace tilewright::worker {

// Rounding would decide between blocks of nearly equal shares. This changes q and k so that no two
// are near, or for a hard kind of input, which it would spoil, keeps every block.
void separate_shares(Tensors& inputs, const attention::Shape& shape, InputKind kind,
                     Random& random);

// Boolean [batch, heads, rows, columns].
Tensor chosen_blocks(const attention::Shape& shape, const Tensors& inputs);

// `outputs` holds the block mask, and attention under it.
void add_dropped_blocks(const attention::Shape& shape, const Tensors& inputs,
                        const Tensors& outputs);

}  // namespace tilewright::worker
