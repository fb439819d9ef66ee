#pragma once

#include "attention/parameters.cuh"
#include "ops/attention/attention.h"

namespace tilewright::attention {

struct Density {
  // Of a row's blocks, how many the estimate chooses.
  [[nodiscard]] int quota(int columns) const;

  double share = 1;
  int dense_tokens = 0;
};

// Checks the scalars of the key `density`.
Density density_of(const Arguments& arguments);

// A call's arguments, checked against its family.
struct Binding {
  Binding(const Shape& family, const Arguments& arguments);

  Shape shape;  // with the call's own sizes and heads
  // All but what depends on the config: the order, the scheduler and the places in scratch.
  kernel::AttentionParameters parameters{};
  Density density;

 private:
  void bind_queries(const Arguments& arguments);
  void bind_keys(const Arguments& arguments);
  void bind_extras(const Arguments& arguments);
  void bind_variant_tensors(const Arguments& arguments);
};

void bind_scalars(const Shape& shape, const Arguments& arguments,
                  kernel::AttentionParameters& parameters);

}  // namespace tilewright::attention
