// Keeps each row's quota of the largest shares, the first of equals. Beyond those it keeps the
// row's own blocks and one on each side, and all that the dense tokens touch.
#pragma once

#include "attention/density/parameters.cuh"
#include "attention/family/config.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

// Shares are never negative or NaN, so they order as their bits do. A whole warp calls this.
DEVICE int count_from(const u32* shares, int columns, u32 least) {
  int count = 0;
  for (int column = lane_index(); column < columns; column += 32) count += shares[column] >= least;
  return __reduce_add_sync(kWholeWarp, count);
}

// A warp for each row of blocks.
extern "C" __global__ __launch_bounds__(ListParameters::kThreads) void choose_blocks(
    const __grid_constant__ DensityParameters d) {
  const AttentionParameters& p = d.attention;
  const int number = blockIdx.x * (ListParameters::kThreads / 32) + warp_index();
  let_later_kernels_start();
  wait_for_earlier_kernels();
  if (number >= p.block_mask.table_rows.count) return;
  const u32* shares = reinterpret_cast<const u32*>(d.shares) + i64(number) * d.columns;
  u32 last = 0;  // a share above it is within the quota, and one below it is not
#pragma unroll 1
  for (u32 bit = 1 << 30; bit > 0; bit /= 2) {
    const int count = count_from(shares, d.columns, last | bit);
    if (count >= d.quota) last |= bit;
    if (count == d.quota) break;
  }

  const auto [batch, head, row] = p.block_mask.table_rows.index(number);
  const int position = row * kBlockM + (p.kv_len - p.seq_len);
  const Span near{position - kBlockN, position + kBlockM + kBlockN};
  int chosen = count_from(shares, d.columns, last + 1);
  for (int column = lane_index(); column - lane_index() < d.columns; column += 32) {
    const u32 share = column < d.columns ? shares[column] : 0;
    const int place = append(chosen, share == last);
    const int key = column * kBlockN;
    const bool is_kept = share > last || (share == last && place < d.quota) ||
                         !overlap(near, {key, key + kBlockN}).empty() ||
                         min(key, row * kBlockM) < d.dense_tokens;
    if (column < d.columns) *p.block_mask.table.at(batch, head, row, column) = is_kept;
  }
}

}  // namespace tilewright::kernel
