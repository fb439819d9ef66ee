// What a CTA's producer, consumers and writers share.
#pragma once

#include "attention/backward/dq_sums.cuh"
#include "attention/backward/row_terms.cuh"
#include "common/tile/pipeline.cuh"

namespace tilewright::kernel {

constexpr int kConsumerWarps = 8, kWriters = 2;

// A claimed item, as the producer announces it.
struct Work {
  KeyTile tile;
  bool has_steps, is_end;
};

struct SharedStorage {
  SharedTile<kTileN, kStoredQk> keys[kKvStages];
  SharedTile<kTileN, kStoredV> values[kKvStages];
  SharedTile<kTileM, kStoredQk> queries[kStages];
  SharedTile<kTileM, kStoredV> d_outs[kStages];
  SharedTile<kTileM, kTileN> d_scores[2];  // a row is a query
  float dq[kDqStages][kSlabFloats];
  RowTerms terms[kStages];
  Step steps[kStages];
  Work works[2];

  FullEmptyBarriers<2> work_slots;
  FullEmptyBarriers<kKvStages> key_slots, value_slots;
  FullEmptyBarriers<kStages> step_slots;
  Barrier strays_landed, d_scores_stored;
  Barrier share_allowed[kWriters], share_written[kWriters];  // see dq_writer.cuh

  DEVICE void init() {
    work_slots.init(kConsumerWarps + kWriters);
    key_slots.init(kConsumerWarps), value_slots.init(kConsumerWarps);
    step_slots.init(kConsumerWarps);
    strays_landed.init(1), d_scores_stored.init(kConsumerWarps);
    for (int i = 0; i < kWriters; ++i)
      share_allowed[i].init(1), share_written[i].init(kConsumerWarps);
  }
};
static_assert(sizeof(SharedStorage) <= kStorageBytes);

// A whole warp calls this, and counts as one.
DEVICE void arrive_as_warp(Barrier& barrier) {
  __syncwarp();
  if (lane_index() == 0) barrier.arrive();
}

// Calls `visit` with each item that the CTA claims. A whole warp calls this.
template <class Visit>
DEVICE void for_each_work(SharedStorage& shared, Visit visit) {
  for (PipelineState<2> at;; at.advance()) {
    shared.work_slots.consumer_wait(at);
    const Work& work = shared.works[at.stage];
    if (is_uniformly(work.is_end)) return;
    visit(work);
    arrive_as_warp(shared.work_slots.empty[at.stage]);
  }
}

}  // namespace tilewright::kernel
