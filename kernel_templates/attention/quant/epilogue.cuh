// Takes a warp's 16 finished rows back to the inputs' scale, and writes them.
#pragma once

#include "attention/epilogue.cuh"
#include "attention/quant/softmax.cuh"

namespace tilewright::kernel {

// The scores lack each query's product with the mean key.
DEVICE void store_lse(const Softmax& rows, const QuantizedParameters& parameters,
                      const WorkTile& tile, int first_row) {
  const AttentionParameters& p = parameters.attention;
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + row_of_half(half);
    float offset = 0;
    if (!tile.kv_blocks.empty()) {
      RowQuarter(RowQuarter::load(tile.address(p.q, row), row < tile.rows_end))
          .for_each(Smoothing::of(parameters, key_head_of(parameters, tile)).key_means,
                    [&](float value, float mean) { offset = fmaf(value, mean, offset); });
    }
    offset = sum_over_lanes<4>(offset) * p.scale;
    const float sum =
        sum_over_lanes<4>(half == 0 ? rows.sum[0] : rows.sum[1]) / (1 << kReferenceExponent);
    const float lse = log_sum_exp(half == 0 ? rows.row_max[0] : rows.row_max[1], sum, 1);
    if (lane_column() == 0 && row < tile.rows_end) tile.lse(p, row) = sum == 0 ? lse : lse + offset;
  }
}

// Leaves the finished output, with a sum of 1, or of 0 in a row that saw no key.
DEVICE void restore_values(RowState& state, const QuantizedParameters& parameters,
                           const WorkTile& tile) {
  const ValueScale* scales =
      parameters.scales + i64(key_head_of(parameters, tile)) * kHeadDim + lane_column();
  const float factor[2] = {normalizer(state.softmax.row_sum(0)),
                           normalizer(state.softmax.row_sum(1))};
#pragma unroll
  for (int first = 0; first < kHeadDim / 2; first += 4) {
    const float4 two = *reinterpret_cast<const float4*>(scales + column_of(first));
#pragma unroll
    for (int i = first; i < first + 4; ++i) {
      const ValueScale channel = i % 2 == 0 ? ValueScale{two.x, two.y} : ValueScale{two.z, two.w};
      state.output[i] = fmaf(state.output[i] * factor[half_of(i)], channel.scale, channel.mean);
    }
  }
  for (int half = 0; half < 2; ++half) state.softmax.sum[half] = factor[half] == 0 ? 0 : 0.25F;
}

// As store_rows().
DEVICE bool store_quantized_rows(RowState& state, const QuantizedParameters& parameters,
                                 const WorkTile& tile, int first_row, u32 staging) {
  const Softmax rows = state.softmax;
  if (kFp8 && !tile.kv_blocks.empty()) restore_values(state, parameters, tile);
  const bool has_overflowed =
      store_rows<false>(state, parameters.attention, tile, first_row, staging);
  if constexpr (kLse) store_lse(rows, parameters, tile, first_row);
  return has_overflowed;
}

}  // namespace tilewright::kernel
