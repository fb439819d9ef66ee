// The barriers between a CTA's producer and its consumers.
#pragma once

#include "attention/sm90/overflow_retry.cuh"
#include "attention/sm90/tile_queue.cuh"
#include "attention/stream_k.cuh"
#include "common/tile/pipeline.cuh"

namespace tilewright::kernel {

using KvState = PipelineState<kStages>;

struct Barriers {
  FullEmptyBarriers<kStages> keys, values;
  Barrier partial_saved, partial_ready;
  OverflowFlag overflow;
  TileQueue queue;

  DEVICE void init(int producer_threads) {
    keys.init(kConsumerWarps * kClusterSize);
    values.init(kConsumerWarps * kClusterSize);
    partial_saved.init(32 * kConsumerWarps);
    partial_ready.init(1);
    if constexpr (kMayRetry) overflow.init(kConsumerWarps);
    if constexpr (kClaimsTiles) queue.init(32 * kConsumerWarps + producer_threads);
  }

  // One thread runs this, and spares the consumers the fences and the polling of stream-K.
  DEVICE void relay_partials(const AttentionParameters& p) {
    if (p.scheduler.hands_over(worker_index())) {
      partial_saved.wait(0);
      StreamKPartial{p.stream_k, int(blockIdx.x)}.announce();
    }
    if (p.scheduler.resumes(worker_index())) {
      StreamKPartial{p.stream_k, int(blockIdx.x) - kClusterSize}.await();
      partial_ready.arrive();
    }
  }
};

}  // namespace tilewright::kernel
