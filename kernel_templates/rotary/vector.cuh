// Rotary embedding of q and k in one launch, or under kBackward the same for their gradients.
//
// A thread rotates kVector pairs of one token in each of kHeadsPerThread heads. It reads the tables
// once, and has all of its loads in flight before it uses the first.
#include "rotary/cache.cuh"
#include "rotary/tables.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads) void rotary(
    const __grid_constant__ RotaryParameters p) {
  let_later_kernels_start();
  if (appends_values(p)) return;
  const u64 index = u64(blockIdx.x) * kThreads + threadIdx.x;
  const int flat_token = index / kThreadsPerToken;
  if (flat_token >= p.tokens) return;
  const int batch = p.seq_len.quotient(flat_token), token = p.seq_len.remainder(flat_token);
  const u32 within = index % kThreadsPerToken;
  const Column column(within % kColumns);
  const int first_head = within / kColumns;

  Channels held[kHeadsPerThread][2];
  const auto for_each_head = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeadsPerThread; ++i) {
      const int head = first_head + i * kHeadStep;
      if (head >= kHeads + kKvHeads) break;
      visit(held[i], head >= kHeads, head < kHeads ? head : head - kHeads);
    }
  };

  for_each_head([&](auto& both, bool is_key, int head) {
    column.load(both, is_key ? p.k.at(batch, token, head) : p.q.at(batch, token, head));
  });
  if (column.rotates) {
    const CosSin<kFp32Tables> by = load_angles(p, batch, token, column);
#pragma unroll
    for (auto& both : held) rotate_column(both, by);
  }
  for_each_head([&](const auto& both, bool is_key, int head) {
    store_column(p, column, both, is_key, batch, token, head);
  });
}

}  // namespace tilewright::kernel
