// The template `hopper`: attention's backward pass for sm_90a, in five products, after
// FlashAttention-3.
//
// A CTA holds a tile of keys and values, and their gradients, while blocks of queries step past:
//
//   S = K Q^T;  dP = V dO^T        on wgmma                                mainloop.cuh
//   P and dS                       from those and the rows' terms          ../derivatives.cuh
//   dV += P dO;  dK += dS Q        with P and dS in registers              mainloop.cuh
//   dQ += dS^T K                   into sums in global memory              ../dq_sums.cuh
//
//   warp 0           claims items and loads them                           producer.cuh
//   warps 1 and 2    see the shares of dQ to their sums                    dq_writer.cuh
//   warps 4 to 11    consume, in two warpgroups                            mainloop.cuh
//
// ../row_terms.cuh has the launch before this one, and ../finish.cuh the one after.
#include "attention/backward/finish.cuh"
#include "attention/backward/sm90/mainloop.cuh"
#include "attention/backward/sm90/producer.cuh"

namespace tilewright::kernel {

// Finding a step takes more registers where it reads memory.
constexpr int kProducerRegisters = kPacked || kListed ? 40 : 24;
constexpr int kConsumerRegisters = (512 - kProducerRegisters) / 2 / 8 * 8;

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention_backward(
    const __grid_constant__ BackwardParameters b) {
  extern __shared__ __align__(1024) char memory[];
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(memory);
  const int warp = warp_index();
  let_later_kernels_start();
  if (warp == 0 && elect()) shared.init(), fence_async_proxy();
  if (warp == 1 && b.attention.seq_len > 0 && b.attention.kv_len > 0 && elect()) {
    prefetch_map(b.q), prefetch_map(b.k), prefetch_map(b.v), prefetch_map(b.d_out);
  }
  __syncthreads();

  if (warp < 4) {
    shrink_registers<kProducerRegisters>();
    wait_for_earlier_kernels();
    if (warp == 0) {
      Producer(shared, b).run();
    } else if (warp <= kWriters) {
      run_writer(shared, b, warp - 1);
    }
  } else {
    grow_registers<kConsumerRegisters>();
    wait_for_earlier_kernels();
    Mainloop(shared, b, warp - 4).run();
  }
}

}  // namespace tilewright::kernel
