#include "ops/attention/backward/cost.h"

#include <cmath>

#include "attention/parameters.cuh"
#include "ops/attention/cost.h"

namespace tilewright::attention::backward {

Work work_of(const Shape& shape) {
  const Work forward = attention::work_of(shape);
  // Three products over q's channels and two over v's, for the forward pass's one each.
  const double products =
      (3.0 * shape.head_dim + 2.0 * shape.head_dim_v) / (shape.head_dim + shape.head_dim_v);
  return {.operations = forward.operations * products, .bytes = 2 * forward.bytes};
}

double expected_clocks(const Shape& shape, const Config& config, const Gpu& gpu) {
  const auto setting = [&](std::string_view name, int absent) {
    const auto found = config.parameters.find(name);
    return static_cast<double>(found == config.parameters.end() ? absent : found->second);
  };
  const bool is_wgmma = config.parameters.contains("dq_stages");
  const double queries = config.at("tile_m");
  const double padded = queries * kernel::ceil_div(shape.seq_len, config.at("tile_m"));
  // A causal tile wastes about half a step on the diagonal.
  const double waste = padded / shape.seq_len + (shape.causal ? queries / keys_seen(shape) / 2 : 0);
  // A step's barriers and its reads of the keys cost as much as some queries more.
  double slowdown = 1 + 16 / queries;
  if (is_wgmma) {
    // A second buffer for dQ lets the warpgroups drift apart by themselves.
    const double dq_stages = setting("dq_stages", 0);
    slowdown += 0.005 * std::abs(2 - dq_stages - setting("pingpong", 0)) - 0.004 * dq_stages +
                0.001 * setting("stages", 0);
  } else {
    slowdown *= 1.8 + 0.05 * (8 - setting("warps", 8)) + 0.1 * (2 - setting("stages", 2));
  }
  if (shape.deterministic) slowdown += 0.02 / setting("abreast", 1);
  if (shape.causal && shape.window == 0 && !shape.packed) {
    // Over many waves a zigzag drifts out of step, and ordered tiles wait where it turns.
    const bool holds =
        !shape.deterministic && (shape.batch * shape.kv_heads <= 32 || shape.kv_len >= 8192);
    const bool is_best = holds ? setting("zigzag", 0) != 0 : setting("band", 1) > 1;
    if (!is_best) slowdown += 0.02;
  }
  constexpr double kOperationsPerClock = 4096;
  return work_of(shape).operations * waste * slowdown / (kOperationsPerClock * gpu.sm_count);
}

}  // namespace tilewright::attention::backward
