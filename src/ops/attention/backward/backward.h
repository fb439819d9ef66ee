#pragma once

#include "ops/attention/attention.h"

// The op `attention_backward`. Its slots are in ../attention.h.
namespace tilewright::attention::backward {

inline constexpr int kMaxHeadDim = 256;

// The forward pass's keys, and one more. `out` and its log-sum-exp are always inputs, so the key
// `lse` says that the log-sum-exp has a gradient.
struct Shape : attention::Shape {
  explicit Shape(const Problem& problem);

  bool mask_grad;
};

// The problem that gives this one its `out` and log-sum-exp.
Problem forward_of(const Problem& problem);

const Op& op();

}  // namespace tilewright::attention::backward
