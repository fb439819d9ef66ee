// Normalises a warp's 16 finished rows, and writes them.
#pragma once

#include "attention/softmax.cuh"
#include "common/tile/shared_tile.cuh"

namespace tilewright::kernel {

constexpr int kStagingBytes = 16 * kPanelRowBytes;

// Whether a slice has the channel, counted from its own first.
DEVICE bool has_channel(int slice, int channel) {
  return kSlices * kOwnChannels == kHeadDimVPadded ||
         slice * kOwnChannels + channel < kHeadDimVPadded;
}

// A row that saw no key has a sum of 0, an output of 0 and a log-sum-exp of minus infinity.
DEVICE float normalizer(float sum) { return sum == 0 ? 0 : __fdividef(1, sum); }

DEVICE float log_sum_exp(float row_max, float sum, float scale) {
  constexpr float kLn2 = 0.69314718F;
  if (sum == 0) return minus_infinity();
  if (kAdditiveMask && row_max == Softmax::kNoMax) return kLeastBias;  // unscaling cut it short
  // In powers of 2, a row of the least bias would overflow.
  if (kAdditiveMask || kUserVariant) return fmaf(row_max, scale * kLn2, __log2f(sum) * kLn2);
  return fmaf(row_max, scale, __log2f(sum)) * kLn2;
}

DEVICE RowResult finish_row(float row_max, float sum, const AttentionParameters& p,
                            const WorkTile& tile, int row) {
  RowResult result{normalizer(sum), log_sum_exp(row_max, sum, softmax_scale(p))};
  if constexpr (kDropout) result.factor *= p.dropout.factor;
  if constexpr (ActiveVariants::kChangesRows) {
    return ActiveVariants::finish_row(result, tile.index_of(row), p.variants);
  } else {
    return result;
  }
}

// Finds an infinity or a NaN among bf16 outputs: only those give anything but 0 when times 0.
class OverflowCheck {
 public:
  DEVICE void add(const u32 (&pairs)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums_[i % 2] = fma_pairs<Half::bf16>(pairs[i], 0, sums_[i % 2]);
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
// whole 128-byte lines. If the kernel may retry, it says whether an output of this thread's
// overflowed.
template <bool kWritesLse = kLse>
DEVICE bool store_rows(const RowState& state, const AttentionParameters& p, const WorkTile& tile,
                       int first_row, u32 staging, int slice = 0) {
  float factor[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = state.softmax.row_sum(half);
    const int row = first_row + row_of_half(half);
    const RowResult result = finish_row(state.softmax.row_max[half], sum, p, tile, row);
    factor[half] = result.factor;
    if (kWritesLse && slice == 0 && lane_column() == 0 && row < tile.rows_end)
      tile.lse(p, row) = result.lse;
  }
  // Eight lanes write a row.
  const int chunk = lane_index() % 8, top_row = first_row + lane_index() / 8;
  OverflowCheck overflow;
  char* rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    rows[i] = tile.address(p.out, top_row + 4 * i) + 16 * chunk + 2 * slice * kOwnChannels;
  const int chunks_left = (kHeadDimV - slice * kOwnChannels) / 8;
#pragma unroll
  for (int panel = 0; panel < ceil_div(kOwnChannels, kPanelChannels); ++panel) {
    __syncwarp();
#pragma unroll
    for (int step = 0; step < min(4, kOwnChannels / 16 - 4 * panel); ++step) {
      const float* values = state.output + 8 * (4 * panel + step);
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pairs[i] =
            narrow<kElement>(values[2 * i] * factor[i % 2], values[2 * i + 1] * factor[i % 2]);
      }
      if constexpr (kMayRetry) overflow.add(pairs);  // even unused, it costs registers
      store_operand(staging, step, pairs);
    }
    __syncwarp();
    uint4 chunks[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      chunks[i] = load_shared_chunk(staging + swizzled(4 * i + lane_index() / 8, chunk));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      store_chunk_if(top_row + 4 * i < tile.rows_end && 8 * panel + chunk < chunks_left,
                     rows[i] + panel * kPanelRowBytes, chunks[i]);
    }
  }
  return kMayRetry && overflow.has_found(tile.rows_end - first_row);
}

// A packed batch that is padded, as for a CUDA graph, has tokens before its first sequence or after
// its last. No tile holds them, so they get zeros here, from `warps` warps of every CTA.
DEVICE void clear_padding_rows(const AttentionParameters& p, int warps, int warp) {
  if constexpr (kPacked) {
    const int before = p.cu_seqlens_q[0], after = p.cu_seqlens_q[p.batch];
    const int heads = p.head_groups.value * kPackedHeads;
    const int rows = (before + p.total_tokens - after) * heads;
#pragma unroll 1
    for (int row = blockIdx.x * warps + warp; row < rows; row += gridDim.x * warps) {
      const int index = p.head_groups.quotient(u32(row) / kPackedHeads), head = row - index * heads;
      const int token = index < before ? index : index - before + after;
#pragma unroll
      for (int first = 0; first < kHeadDimV / 8; first += 32) {
        const int chunk = first + lane_index();
        store_chunk_if(chunk < kHeadDimV / 8, p.out.at(0, token, head) + 16 * chunk, {});
      }
      if (kLse && lane_index() == 0) p.lse[head * p.lse_head_stride + token] = minus_infinity();
    }
  }
}

}  // namespace tilewright::kernel
