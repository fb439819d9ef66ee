// A small attention loop, over the summaries of one head's keys. Each warp takes 16 rows.
#pragma once

#include "attention/density/parameters.cuh"
#include "attention/family/config.cuh"
#include "common/ptx/mma.cuh"
#include "common/tile/shared_tile.cuh"

namespace tilewright::kernel {

constexpr int kSweepKeys = DensityParameters::kSweepKeys;
static_assert(kSweepKeys == 32, "a lane holds a bias");

extern __shared__ __align__(1024) char sweep_memory[];

// In powers of 2.
using SweepScores = Accumulator<kSweepKeys>;
using SummaryTile = SharedTile<kSweepKeys, kHeadDimQk>;

// The first `count` rows are copied, and the others become zeros.
template <int kThreads, int kRows>
DEVICE void copy_tile(SharedTile<kRows, kHeadDimQk>& to, const char* from, i64 stride, int count) {
  using Copy = TileCopy<kThreads>;
  Copy::template copy<kRows, kHeadDimQk>(shared_address(&to), {0, count}, [&](int pass, bool) {
    return from + (Copy::row() + pass * Copy::kRowsPerPass) * stride;
  });
}

// Where this lane's part of its warp's 16 rows starts.
DEVICE u32 own_operand(const void* tile) {
  return shared_address(tile) + threadIdx.x / 32 * 16 * kPanelRowBytes + operand_offset();
}

// The online softmax of a thread's two rows.
struct SweepRows {
  static constexpr float kNoMax = -3.4028234e38F;

  float most[2] = {kNoMax, kNoMax};
  float sum[2] = {0, 0};  // this thread's share
  float fade[2];          // what the last step did to earlier weights

  // Turns scores into weights.
  DEVICE void weigh(SweepScores& scores) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float found = most[half];
#pragma unroll
      for (int i = 2 * half; i < kSweepKeys / 2; i += 4)
        found = fmaxf(found, fmaxf(scores[i], scores[i + 1]));
      found = fmaxf(found, __shfl_xor_sync(kWholeWarp, found, 1));
      found = fmaxf(found, __shfl_xor_sync(kWholeWarp, found, 2));
      fade[half] = exp2_fast(most[half] - found);
      most[half] = found, sum[half] *= fade[half];
    }
#pragma unroll
    for (int i = 0; i < kSweepKeys / 2; ++i)
      sum[half_of(i)] += scores[i] = exp2_fast(scores[i] - most[half_of(i)]);
  }
};

template <int kRows, bool kHasValues>
struct Sweep {
  static constexpr int kThreads = 2 * kRows;

  SharedTile<kRows, kHeadDimQk> queries;
  SummaryTile ring[2][1 + kHasValues];  // keys, and then values

  // The whole CTA calls this, once it has begun to copy the queries. `visit` gets each step's
  // scores and first summary, and the address of its values. Those for which `is_hidden` holds
  // weigh 0.
  template <class IsHidden, class Visit>
  DEVICE void run(const Summaries& all, i64 head, float scale, IsHidden is_hidden, Visit visit) {
    const auto fetch = [&](int first) {
      const i64 offset = (head * all.count + first) * 2 * kHeadDimQk;
      auto& slot = ring[first / kSweepKeys % 2];
      copy_tile<kThreads>(slot[0], all.keys + offset, 2 * kHeadDimQk, all.count - first);
      if constexpr (kHasValues)
        copy_tile<kThreads>(slot[1], all.values + offset, 2 * kHeadDimQk, all.count - first);
      commit_copies();
      const int index = min(first + lane_index(), all.count - 1);
      const float bias = all.biases[head * all.count + index];
      return (first + lane_index() >= all.count) | is_hidden(index) ? minus_infinity() : bias;
    };
    __syncthreads();
    float next_bias = fetch(0);
    Operand<kHeadDimQkPadded> held;
#pragma unroll 1
    for (int first = 0; first < all.count; first += kSweepKeys) {
      const float own_bias = next_bias;
      wait_for_copies<0>();
      __syncthreads();
      if (first + kSweepKeys < all.count) next_bias = fetch(first + kSweepKeys);
      const auto& slot = ring[first / kSweepKeys % 2];
      SweepScores scores = {};
      multiply(scores, slot[0], held, kHasValues || first == 0);
#pragma unroll
      for (int i = 0; i < kSweepKeys / 2; ++i) {
        if (half_of(i) != 0) continue;
        const float bias = __shfl_sync(kWholeWarp, own_bias, column_of(i) + lane_column());
        scores[i] = fmaf(scores[i], scale, bias), scores[i + 2] = fmaf(scores[i + 2], scale, bias);
      }
      visit(scores, first, shared_address(&slot[kHasValues]));
    }
  }

 private:
  // The queries stay in registers, unless an output needs those.
  DEVICE void multiply(SweepScores& scores, const SummaryTile& tile,
                       Operand<kHeadDimQkPadded>& held, bool loads) const {
    const int lane = lane_index();
    const u32 keys = shared_address(&tile) + swizzled(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
    for (int step = 0; step < kHeadDimQkPadded / 16; ++step) {
      u32 right[4];
      if (loads) load_matrices(held[step], at_step<kRows>(own_operand(&queries), step));
#pragma unroll
      for (int sixteen = 0; sixteen < kSweepKeys / 16; ++sixteen) {
        load_matrices(right, at_step<kSweepKeys>(keys, step) + sixteen * 16 * kPanelRowBytes);
        mma<kElement>(scores + 8 * sixteen, held[step], right);
      }
    }
  }
};

// A CTA's rows of one head of queries.
struct SweepPlace {
  int batch_head, batch, head, first_row;
  i64 key_head;

  DEVICE SweepPlace(const DensityParameters& d, int rows, int rows_of_cta) {
    const u32 ctas = ceil_div(rows, rows_of_cta);
    batch_head = blockIdx.x / ctas, first_row = blockIdx.x % ctas * rows_of_cta;
    batch = u32(batch_head) / d.heads, head = batch_head - batch * d.heads;
    key_head = i64(batch) * d.kv_heads + u32(head) / kGroupSize;
  }
};

}  // namespace tilewright::kernel
