#include "ops/attention/cost.h"

#include <algorithm>
#include <cmath>

#include "ops/attention/cost_model.h"

namespace tilewright::attention {

double keys_seen(const Shape& shape) {
  double keys = shape.kv_len;
  if (shape.causal || shape.block_lists || shape.mask == MaskKind::boolean) {
    const double triangle = std::min(shape.seq_len, shape.kv_len);
    const double share = triangle / shape.seq_len;  // of the queries, along the diagonal
    keys = shape.top_left ? triangle * (1 - share / 2) : (keys - triangle / 2) * share;
  }
  if (shape.window > 0) keys = std::min(keys, shape.window * (shape.causal ? 1.0 : 2.0));
  return shape.block_mask ? keys * kMadeUpDensity : keys;
}

Work work_of(const Shape& shape) {
  const auto tokens = static_cast<double>(shape.tokens());
  const double stored_keys = shape.packed && shape.page_size == 0
                                 ? shape.total_kv_tokens
                                 : 1.0 * shape.batch * shape.kv_len;
  const int channels = shape.head_dim + shape.head_dim_v;
  const int key_bytes =
      dtype_bytes(shape.kv_dtype()) * (shape.shared_kv ? shape.head_dim : channels);
  return {.operations = 2 * tokens * shape.heads * keys_seen(shape) * channels,
          .bytes = 2 * tokens * shape.heads * channels + stored_keys * shape.kv_heads * key_bytes};
}

int skewed_length(const Shape& shape) {
  return std::max(shape.kv_len / 8, std::min(shape.seq_len, shape.kv_len));
}

Work timed_work_of(const Shape& shape) {
  const Work even = work_of(shape);
  if (!shape.kv_lens) return even;
  const double skewed =
      (1 + (shape.batch - 1.0) * skewed_length(shape) / shape.kv_len) / shape.batch;
  return {.operations = even.operations * (1 + skewed) / 2, .bytes = even.bytes * (1 + skewed) / 2};
}

double cost_of_other_sizes(const Shape& wanted, const Shape& tuned) {
  constexpr double kCostOfDoubling = 0.02;
  const auto doublings = [](double a, double b) { return std::abs(std::log2(a / b)); };
  const auto batch_heads = [](const Shape& shape) {
    return static_cast<double>(shape.tokens()) * shape.kv_heads / shape.seq_len;
  };
  const double apart = doublings(wanted.seq_len, tuned.seq_len) +
                       doublings(keys_seen(wanted), keys_seen(tuned)) +
                       doublings(batch_heads(wanted), batch_heads(tuned));
  return kCostOfDoubling * apart;
}

// It adds what the winner is expected to lose against its rate on the tuned problem.
double transfer_cost(const Shape& wanted, const Shape& tuned, const Config& winner,
                     const Gpu& gpu) {
  const double apart = cost_of_other_sizes(wanted, tuned);
  if (apart == 0) return 0;
  const auto clocks_per_operation = [&](const Shape& shape) {
    return expected_clocks(shape, winner, gpu) / work_of(shape).operations;
  };
  return apart +
         std::max(0.0, std::log(clocks_per_operation(wanted) / clocks_per_operation(tuned)));
}

}  // namespace tilewright::attention
