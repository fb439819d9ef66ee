// The norm of q and k and then their rotary embedding, in one launch that reads each value once.
// A team holds its rows in registers: it sums each, normalises, rounds and rotates.
#include "rotary/cache.cuh"
#include "rotary/normalize.cuh"
#include "rotary/tables.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads) void rotary(
    const __grid_constant__ RotaryParameters p) {
  let_later_kernels_start();
  if (appends_values(p)) return;
  const u64 index = u64(blockIdx.x) * kThreads + threadIdx.x;
  const int team = u32(index % kThreadsPerToken) / kLanes;
  const bool is_key = kKvHeads > 0 && team >= kQueryTeams;
  const Share share(p, is_key, index / kThreadsPerToken, team - is_key * kQueryTeams);

  Held held;
  share.load(held, is_key ? p.k : p.q);
  CosSin<kFp32Tables> by;
  if (share.rotates(0)) by = load_angles(p, share.batch, share.token, share.column(0));

  float means[kHeadsPerThread] = {}, variances[kHeadsPerThread] = {};
  if (kCentres) share.average(means, held, [](int, float x) { return x; });
  share.average(variances, held,
                [&](int row, float x) { return (x - means[row]) * (x - means[row]); });

#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    if (!share.holds(0, step)) break;
    const Column column = share.column(step);
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      if (which == 1 && !column.has_second()) break;
      const VectorAffine affine(p.affine[is_key], share.vector(step, which), p.weight_offset);
#pragma unroll
      for (int row = 0; row < kHeadsPerThread; ++row) {
        affine.normalize(held[row][step][which], means[row], rsqrtf(variances[row] + p.eps));
      }
    }
    constexpr bool kKeepsItsColumn = kAcrossHeads && kLanes % kColumns == 0;
    if (step > 0 && !kKeepsItsColumn && share.rotates(step))
      by = load_angles(p, share.batch, share.token, column);
#pragma unroll
    for (int row = 0; row < kHeadsPerThread; ++row) {
      if (!share.holds(row, step)) break;
      if (share.rotates(step)) rotate_column(held[row][step], by);
      store_column(p, column, held[row][step], is_key, share.batch, share.token,
                   share.head(row, step));
    }
  }
}

}  // namespace tilewright::kernel
