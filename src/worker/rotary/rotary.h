#pragma once

#include "ops/rotary/rotary.h"
#include "worker/harness.h"

namespace tilewright::worker {

// Normal q, k, cos and sin. With position ids, each sample has its own shuffled positions, in
// tables longer than the sequence.
Tensors rotary_inputs(const Problem& problem, const InputOptions& options = {});

// Eager PyTorch, which defines the op, and without a norm to the bit: kQOut and kKOut, or kQ and kK
// when in place. The inputs stay as they are. With `fp64` nothing is rounded. Flags come from the
// problem, and sizes from the tensors.
Tensors rotary_reference(const Problem& problem, const Tensors& inputs, bool fp64 = false);

// `x` rotated by a call's tables, or by the transposed rotation.
Tensor turned(const rotary::Shape& shape, const Tensors& inputs, const Tensor& x, bool fp64,
              bool is_transposed);

const Harness& rotary_harness();
const Harness& rotary_backward_harness();

}  // namespace tilewright::worker
