#pragma once

#include "ops/attention/attention.h"

namespace tilewright::attention {

// About what each precision class gains on the one before it, as a logarithm.
inline constexpr double kGainOfAClass = 0.08;

// The share of its blocks that a tuning's made-up block mask keeps.
inline constexpr double kMadeUpDensity = 0.25;

// The mean over the queries. Masks count as a tuning makes them up.
double keys_seen(const Shape& shape);

Work work_of(const Shape& shape);

// With kv_lens, every other timed call has one full sequence, and the rest of this length.
int skewed_length(const Shape& shape);
// The mean of those calls and the even ones.
Work timed_work_of(const Shape& shape);

// In fractions of the run time: a little for each doubling of a size, since other tiles may then be
// better.
double cost_of_other_sizes(const Shape& wanted, const Shape& tuned);

// See Op::distance.
double transfer_cost(const Shape& wanted, const Shape& tuned, const Config& winner, const Gpu& gpu);

}  // namespace tilewright::attention
