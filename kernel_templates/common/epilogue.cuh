// Writes a warp's 16 finished rows.
#pragma once

#include "common/softmax.cuh"

namespace tilewright::kernel {

constexpr int kStagingBytes = 16 * kPanelRowBytes;

// With an `if`, the compiler would branch around each store and its address.
DEVICE void store_chunk_if(bool condition, char* to, uint4 chunk) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          u32(condition)),
      "l"(to), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w)
      : "memory");
}

// Finds an infinity or a NaN among bf16 outputs: only those give anything but 0 when times 0.
class OverflowCheck {
 public:
  DEVICE void add(const u32 (&pairs)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(sums_[i % 2]) : "r"(pairs[i]), "r"(0));
    }
  }

  // In this thread's share of the first `rows` rows. A branch here would make ptxas spill.
  DEVICE bool has_found(int rows) const {
    bool found = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) found |= (sums_[half] != 0) & (row_of_half(half) < rows);
    return found;
  }

 private:
  u32 sums_[2] = {};
};

// Each panel passes through `staging`, shared memory of this warp's own, so that a store covers
// whole 128-byte lines. If the kernel may redo, it says whether an output of this thread's
// overflowed.
DEVICE bool store_rows(const RowState& state, const AttentionParameters& p, const Tile& tile,
                       int first_row, u32 staging) {
  float factor[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = state.softmax.row_sum(half);
    factor[half] = normalizer(sum);
    const int row = first_row + row_of_half(half);
    if (kLse && lane_column() == 0 && row < tile.rows_end) {
      tile.lse(p, row) = log_sum_exp(state.softmax.top[half], sum, p.scale);
    }
  }
  // Eight lanes write a row.
  const int chunk = lane_index() % 8, top_row = first_row + lane_index() / 8;
  OverflowCheck overflow;
  char* rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) rows[i] = tile.address(p.out, top_row + 4 * i) + 16 * chunk;
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    __syncwarp();
#pragma unroll
    for (int step = 0; step < lesser(4, kChannels / 16 - 4 * panel); ++step) {
      const float* values = state.output + 8 * (4 * panel + step);
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pairs[i] = narrow(values[2 * i] * factor[i % 2], values[2 * i + 1] * factor[i % 2]);
      }
      if constexpr (kMayRedo) overflow.add(pairs);  // even unused, it costs registers
      store_matrices(staging, step, pairs);
    }
    __syncwarp();
    uint4 chunks[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      chunks[i] = load_chunk(staging + swizzled(4 * i + lane_index() / 8, chunk));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      store_chunk_if(top_row + 4 * i < tile.rows_end && 8 * panel + chunk < kHeadDim / 8,
                     rows[i] + panel * kPanelRowBytes, chunks[i]);
    }
  }
  return kMayRedo && overflow.has_found(tile.rows_end - first_row);
}

// A packed batch that is padded, as for a CUDA graph, has tokens before its first sequence or after
// its last. No tile holds them, so they get zeros here, from `warps` warps of every block.
DEVICE void clear_padding_rows(const AttentionParameters& p, int warps, int warp) {
  if constexpr (kPacked) {
    const int before = p.cu_seqlens_q[0], after = p.cu_seqlens_q[p.batch];
    const int heads = p.lanes_a_sequence.value * kPack;
    const int rows = (before + p.total_tokens - after) * heads;
#pragma unroll 1
    for (int row = blockIdx.x * warps + warp; row < rows; row += gridDim.x * warps) {
      const int index = p.lanes_a_sequence.quotient(u32(row) / kPack), head = row - index * heads;
      const int token = index < before ? index : index - before + after;
      store_chunk_if(lane_index() < kHeadDim / 8, p.out.at(0, token, head) + 16 * lane_index(), {});
      if (kLse && lane_index() == 0) p.lse[head * p.lse_head_stride + token] = minus_infinity();
    }
  }
}

}  // namespace tilewright::kernel
