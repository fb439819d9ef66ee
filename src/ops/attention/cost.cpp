#include "ops/attention/cost.h"

#include <algorithm>
#include <cmath>

#include "ops/attention/precision.h"

namespace tilewright::attention {
namespace {

// The mean over the queries.
double keys_seen(const Shape& shape) {
  double keys = shape.kv_len;
  if (shape.causal) {
    const double triangle = std::min(shape.seq_len, shape.kv_len);
    const double share = triangle / shape.seq_len;  // of the queries, along the diagonal
    keys = shape.top_left ? triangle * (1 - share / 2) : (keys - triangle / 2) * share;
  }
  if (shape.window > 0) keys = std::min(keys, shape.window * (shape.causal ? 1.0 : 2.0));
  return keys;
}

// How many times the useful work a config does, through ragged tiles and a last wave that is not
// full.
double padding_factor(const Shape& shape, const Config& config, const Gpu& gpu) {
  const auto setting = [&](std::string_view name, double absent) {
    return config.parameters.contains(name) ? std::max(config.at(name), 1) : absent;
  };
  if (config.template_name == "decode") return 1;
  const bool is_hopper = config.template_name.starts_with("hopper");
  const double cluster = setting("cluster", 1);
  const double rows = is_hopper ? 64 * setting("groups", 2) * cluster
                                : 16 * setting("warps", 4) * setting("strips", 1);
  const double keys = setting("keys", 128);
  const double workers = std::max(gpu.sm_count, 1) / cluster;

  // Memory bounds a decode, so the empty rows of its one tile cost nothing.
  constexpr double kFreeRows = 64;
  const double lane_rows =
      std::max(kFreeRows, static_cast<double>(shape.tokens()) * shape.group_size() / shape.batch);
  const double lanes = 1.0 * shape.batch * shape.kv_heads;
  const double waves = lanes * std::ceil(lane_rows / rows) / workers;
  const double blocks = std::ceil(keys_seen(shape) / keys);
  const bool cuts = config.parameters.contains("cut") && config.at("cut") > 0;
  const bool evens_out = waves > 1 && (cuts || !shape.has_equal_tiles());
  const double blocks_a_worker = evens_out ? std::ceil(waves * blocks) : std::ceil(waves) * blocks;
  return blocks_a_worker * keys * rows * workers / (lanes * lane_rows * keys_seen(shape));
}

// The logarithm of how much quantising the keys, and with FP8 the values, lengthens a call.
double quantizing_cost(const Shape& shape, Precision precision) {
  if (!is_quantized(precision)) return 0;
  // Quantising a key moves 5 bytes a channel, and a GPU does some 360 operations in a byte's time.
  constexpr double kRowsAsCostly = 5 * 360 / 4.0;
  const double rows_a_key = shape.seq_len * keys_seen(shape) / shape.kv_len * shape.group_size();
  return std::log1p((precision == Precision::int8_fp8 ? 2 : 1) * kRowsAsCostly / rows_a_key);
}

}  // namespace

Work work_of(const Shape& shape) {
  const auto tokens = static_cast<double>(shape.tokens());
  const double stored_keys = shape.packed && shape.page_size == 0
                                 ? shape.total_kv_tokens
                                 : 1.0 * shape.batch * shape.kv_len;
  return {.operations = 4 * tokens * shape.heads * keys_seen(shape) * shape.head_dim,
          .bytes = 4 * (tokens * shape.heads + stored_keys * shape.kv_heads) * shape.head_dim};
}

// In fractions of the run time: what the winner would lose to padding and to quantising for fewer
// rows, and a little for each doubling of a size, since other tiles may then be better.
double transfer_cost(const Shape& wanted, const Shape& tuned, const Config& winner,
                     const Gpu& gpu) {
  constexpr double kCostOfDoubling = 0.02;
  const auto doublings = [](double a, double b) { return std::abs(std::log2(a / b)); };
  const double apart = doublings(wanted.seq_len, tuned.seq_len) +
                       doublings(wanted.kv_len, tuned.kv_len) +
                       doublings(static_cast<double>(wanted.tokens()) / wanted.seq_len,
                                 static_cast<double>(tuned.tokens()) / tuned.seq_len);
  if (apart == 0) return 0;
  const Precision precision = kept_by(winner);
  const double quantizing =
      std::max(0.0, quantizing_cost(wanted, precision) - quantizing_cost(tuned, precision));
  // Accuracy would be given up for nothing, so any exact config is better.
  if (quantizing > kGainOfAClass * static_cast<int>(precision)) return INFINITY;
  return kCostOfDoubling * apart + std::log(padding_factor(wanted, winner, gpu)) + quantizing;
}

}  // namespace tilewright::attention
