// The template `hopper_wide`: values of over 256 channels on sm_90a, as in DeepSeek's latent
// attention (MLA). One warpgroup cannot hold such an output, so three share a tile of 64 rows:
//
//   warps 0 and 1    load the KV blocks and the queries               producer.cuh
//   warps 4 to 7     compute S = Q K^T and the softmax                scorer.cuh
//   warps 8 to 15    add P V, each warpgroup to half of the output    summer.cuh
//
// Where v is the first channels of k, a block is loaded once and serves as both. With cluster=2,
// two CTAs take neighbouring rows and share each block, which halves what the L2 must deliver.
#include "attention/sm90/wide/producer.cuh"
#include "attention/sm90/wide/scorer.cuh"
#include "attention/sm90/wide/summer.cuh"
#include "attention/sparse/launches.cuh"
#include "attention/split/own_plan.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ TmaParameters parameters) {
  extern __shared__ __align__(1024) char memory[];
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(memory);
  const AttentionParameters& p = parameters.attention;
  const int warp = warp_index();
  let_later_kernels_start();
  if (warp == 0 && elect()) shared.init(), fence_async_proxy();
  if (warp == 1 && elect())
    prefetch_map(parameters.q), prefetch_map(parameters.k), prefetch_map(parameters.v);
  if (kBalanced) wait_for_earlier_kernels(), plan_if_alone(p);
  __syncthreads();
  if constexpr (kClusterSize > 1) sync_cluster();

  if (warp < 4) {
    shrink_registers<kProducerRegisters>();
    wait_for_earlier_kernels();
    if (warp == 0) {
      BlockLoader(shared, parameters).run();
    } else if (warp > 1) {
      clear_padding_rows(p, 2, warp - 2);
    } else if (elect()) {
      load_queries(shared, parameters);
    }
  } else if (warp < 8) {
    grow_registers<kScorerRegisters>();
    wait_for_earlier_kernels();
    WideScorer(shared, p, warp - 4).run();
  } else {
    grow_registers<kConsumerRegisters>();
    wait_for_earlier_kernels();
    WideSummer(shared, p, warp - 8).run();
  }
}

}  // namespace tilewright::kernel
