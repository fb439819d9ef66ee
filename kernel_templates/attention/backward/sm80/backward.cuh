// The template `portable`: attention's backward pass for sm_80 and everything later. It takes the
// same five products as ../sm90/backward.cuh, with no warp specialised.
#include "attention/backward/finish.cuh"
#include "attention/backward/sm80/mainloop.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, kCtasPerSm) void attention_backward(
    const __grid_constant__ BackwardParameters b) {
  extern __shared__ __align__(1024) char memory[];
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(memory);
  let_later_kernels_start();
  wait_for_earlier_kernels();
  for (;;) {
    if (threadIdx.x == 0) shared.item = claim_item(b);
    __syncthreads();
    const int number = shared.item;
    __syncthreads();
    if (number >= b.order.items()) return;
    const KeyTile tile(b, b.order.item(number));
    Mainloop(shared, b, tile).run();
  }
}

}  // namespace tilewright::kernel
