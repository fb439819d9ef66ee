#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "ops/attention/backward/backward.h"
#include "worker/harness.h"

namespace tilewright::worker {

inline constexpr Tolerance kAttentionTolerance{.rtol = 0.02, .atol = 0.02};
inline constexpr Tolerance kLseTolerance{.rtol = 1e-3, .atol = 2e-3};

// Every input slot and scalar that the problem needs. Packed batches mix prefill and decode; pages
// are shuffled; key slots that are not in use hold NaN.
Tensors attention_inputs(const Problem& problem, const InputOptions& options = {});

struct ReferenceOptions {
  bool fp64 = false;
  std::int64_t max_scores = 0;  // held at once; 0 fits them to the free memory
};

// The outputs that the problem asks for, in fp32 or fp64 and not rounded. Flags come from the
// problem; sizes, lengths and scalars come from the tensors.
Tensors attention_reference(const Problem& problem, const Tensors& inputs,
                            ReferenceOptions options = {});

// Which of the `keys` keys each query sees under `causal` and `window`: boolean [positions, keys].
// `positions` are the queries' key positions.
Tensor visible_keys(const attention::Shape& shape, const Tensor& positions, std::int64_t keys);

std::vector<Baseline> attention_baselines(const Problem& problem);

// Enough keys for several blocks and a ragged last one, and enough rows that the ratio of two
// errors is steady. All long problems of a family shrink to the same one.
Problem shrunken(const Problem& problem);

// With the most keys in the last sequence, which in a packed batch has the fewest queries.
std::optional<Tensors> with_other_lengths(const attention::Shape& shape, Tensors inputs);

const Harness& attention_harness();

// ---- The backward pass

// The forward pass's inputs, its reference's outputs as a kernel would round them, and their
// gradients.
Tensors backward_inputs(const Problem& problem, const InputOptions& options = {});

// Each output's slot, and that of the input which it is the gradient of.
std::vector<std::pair<attention::Slot, attention::Slot>> gradient_slots(
    const attention::backward::Shape& shape);

// As attention_reference(). It works the weights out again, and takes `out` as it is given.
Tensors backward_reference(const Problem& problem, const Tensors& inputs,
                           ReferenceOptions options = {});

std::vector<Baseline> backward_baselines(const Problem& problem);

const Harness& backward_harness();

}  // namespace tilewright::worker
