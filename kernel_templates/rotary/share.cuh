// A team of kLanes threads takes kHeadsPerThread heads of one token, or all of them if the norm is
// across heads. Each is a row, which is normalised by itself.
#pragma once

#include "common/ptx/basic.cuh"
#include "rotary/columns.cuh"
#include "rotary/parameters.cuh"

namespace tilewright::kernel {

using Held = Channels[kHeadsPerThread][kSteps][2];

DEVICE int row_width(bool is_key) {
  return kHeadDim * (!kAcrossHeads ? 1 : is_key ? kKvHeads : kHeads);
}

// Gives each thread its team's sums. The whole CTA calls this.
template <int kSums>
DEVICE void sum_over_team(float (&sums)[kSums]) {
#pragma unroll
  for (int apart = min(kLanes, 32) / 2; apart > 0; apart /= 2) {
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, apart);
  }
  if constexpr (kLanes > 32) {
    constexpr int kWarps = kLanes / 32;
    __shared__ float of_warps[kSums][kThreads / 32];
    if (kCentres || kBackward) __syncthreads();  // earlier sums may still be in use
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      if (lane_index() == 0) of_warps[i][threadIdx.x / 32] = sums[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      sums[i] = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp)
        sums[i] += of_warps[i][threadIdx.x / kLanes * kWarps + warp];
    }
  }
}

// What a thread holds: kSteps columns in each of kHeadsPerThread rows.
class Share {
 public:
  // `team` counts those of the token's q, or of its k. Past the last token a thread holds nothing,
  // but takes part in the sums.
  DEVICE Share(const RotaryParameters& p, bool is_key, int flat_token, int team)
      : batch(p.seq_len.quotient(flat_token)),
        token(p.seq_len.remainder(flat_token)),
        is_key_(is_key),
        heads_(flat_token < p.tokens ? (is_key ? kKvHeads : kHeads) : 0),
        first_head_(kAcrossHeads ? 0 : team * kHeadsPerThread) {}

  DEVICE Column column(int step) const {
    return Column(kAcrossHeads ? place(step) % kColumns : place(step));
  }
  DEVICE int head(int row, int step) const {
    return kAcrossHeads ? place(step) / kColumns : first_head_ + row;
  }
  DEVICE bool holds(int row, int step) const {
    return head(row, step) < heads_ &&
           (kAcrossHeads || kColumns % kLanes == 0 || place(step) < kColumns);
  }
  DEVICE bool rotates(int step) const {
    return kRotaryDim > 0 && holds(0, step) && column(step).rotates;
  }
  // Where one of a column's two vectors lies in its row.
  DEVICE int vector(int step, int which) const {
    return (kAcrossHeads ? head(0, step) * Column::kVectors : 0) +
           (which == 0 ? column(step).first : column(step).second);
  }

  template <class Visit>
  DEVICE void for_each_column(Visit visit) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int row = 0; row < kHeadsPerThread; ++row) {
        if (holds(row, step)) visit(row, step);
      }
    }
  }

  template <class Visit>
  DEVICE void for_each_vector(Visit visit) const {
    for_each_column([&](int row, int step) {
      visit(row, step, 0);
      if (column(step).has_second()) visit(row, step, 1);
    });
  }

  DEVICE void load(Held& held, const Rows& from) const {
    for_each_column([&](int row, int step) {
      column(step).load(held[row][step], from.at(batch, token, head(row, step)));
    });
  }

  // Turns a thread's sums into its team's means.
  template <int kSums>
  DEVICE void average(float (&sums)[kSums]) const {
    sum_over_team(sums);
#pragma unroll
    for (float& sum : sums) sum *= 1.f / row_width(is_key_);
  }

  // Each row's mean of `term(row, value)`.
  template <class Term>
  DEVICE void average(float (&means)[kHeadsPerThread], const Held& held, Term term) const {
    for_each_vector([&](int row, int step, int which) {
#pragma unroll
      for (const auto value : held[row][step][which].at) means[row] += term(row, to_float(value));
    });
    average(means);
  }

  const int batch, token;

 private:
  static DEVICE u32 place(int step) { return threadIdx.x % kLanes + step * kLanes; }

  const bool is_key_;
  const int heads_, first_head_;
};

}  // namespace tilewright::kernel
