// The norm of q and k and then their rotary embedding, in one launch that reads each value once.
//
// A team of kLanes threads holds kHeadsPerThread heads of one token in its registers, or all of
// them if the norm is across heads. It sums each row, normalises, rounds and rotates.
#include "rotary/normalize.cuh"
#include "rotary/tables.cuh"

namespace tilewright::kernel {

// What a thread holds: kSteps columns in each of kHeadsPerThread rows.
class Share {
 public:
  DEVICE explicit Share(const RotaryParameters& p) {
    const u64 index = u64(blockIdx.x) * kThreads + threadIdx.x;
    const int flat_token = index / kThreadsPerToken;
    const int team = u32(index % kThreadsPerToken) / kLanes;
    is_key = kKvHeads > 0 && team >= kQueryTeams;
    batch = p.seq_len.quotient(flat_token), token = p.seq_len.remainder(flat_token);
    // A thread past the last token holds nothing, but takes part in the sums.
    heads_ = flat_token >= p.tokens ? 0 : is_key ? kKvHeads : kHeads;
    first_head_ = kAcrossHeads ? 0 : (team - is_key * kQueryTeams) * kHeadsPerThread;
  }

  DEVICE int row_width() const {
    return kHeadDim * (!kAcrossHeads ? 1 : is_key ? kKvHeads : kHeads);
  }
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

  template <class Visit>
  DEVICE void for_each(Visit visit) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int row = 0; row < kHeadsPerThread; ++row) {
        if (holds(row, step)) visit(row, step);
      }
    }
  }

  // Each row's mean of `term(row, value)`.
  template <class Term>
  DEVICE void average(float (&means)[kHeadsPerThread], Term term) const {
    for_each([&](int row, int step) {
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i) {
        if (i >= kVector && !column(step).has_second()) break;
        means[row] += term(row, to_float(held[row][step][i / kVector].at[i % kVector]));
      }
    });
    sum_over_team(means);
#pragma unroll
    for (float& mean : means) mean *= 1.f / row_width();
  }

  bool is_key;
  int batch, token;
  Channels held[kHeadsPerThread][kSteps][2];

 private:
  static DEVICE u32 place(int step) { return threadIdx.x % kLanes + step * kLanes; }

  int heads_, first_head_;
};

extern "C" __global__ __launch_bounds__(kThreads) void rotary(
    const __grid_constant__ RotaryParameters p) {
  let_later_kernels_start();
  Share share(p);
  const Rows& in = share.is_key ? p.k : p.q;
  const Rows& out = share.is_key ? p.k_out : p.q_out;
  const auto rotates = [&](int step) {
    return kRotaryDim > 0 && share.holds(0, step) && share.column(step).rotates;
  };

  wait_for_earlier_kernels();
  share.for_each([&](int row, int step) {
    share.column(step).load(share.held[row][step],
                            in.at(share.batch, share.token, share.head(row, step)));
  });
  CosSin<kFp32Tables> by;
  if (rotates(0)) by = load_angles(p, share.batch, share.token, share.column(0));

  float means[kHeadsPerThread] = {}, variances[kHeadsPerThread] = {};
  if (kCentres) share.average(means, [](int, float x) { return x; });
  share.average(variances, [&](int row, float x) { return (x - means[row]) * (x - means[row]); });

#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    if (!share.holds(0, step)) break;
    const Column column = share.column(step);
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      if (which == 1 && !column.has_second()) break;
      const int head_start = kAcrossHeads ? share.head(0, step) * Column::kVectors : 0;
      const VectorAffine affine(p.affine[share.is_key],
                                head_start + (which == 0 ? column.first : column.second),
                                p.weight_offset);
#pragma unroll
      for (int row = 0; row < kHeadsPerThread; ++row) {
        affine.normalize(share.held[row][step][which], means[row], rsqrtf(variances[row] + p.eps));
      }
    }
    constexpr bool kKeepsItsColumn = kAcrossHeads && kLanes % kColumns == 0;
    if (step > 0 && !kKeepsItsColumn && rotates(step))
      by = load_angles(p, share.batch, share.token, column);
#pragma unroll
    for (int row = 0; row < kHeadsPerThread; ++row) {
      if (!share.holds(row, step)) break;
      if (rotates(step)) rotate_column(share.held[row][step], by);
      column.store(share.held[row][step], out.at(share.batch, share.token, share.head(row, step)));
    }
  }
}

}  // namespace tilewright::kernel
