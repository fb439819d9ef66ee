// A consumer warp. Four make a warpgroup, which takes 64 rows.
//
// `Math` has the two products and the softmax between them. A tile gets open(), its KV blocks,
// close() and store(), and release_queries() once no product will read them from shared memory. A
// block gets preset(), issue_qk(), begin(), end(), rescale_output() and issue_pv(). store() says
// whether an output overflowed.
//
// With kOverlap (intra-warpgroup overlap), the next block's Q·K is issued before rescale_output(),
// and the P·V of the block before still runs during begin(). Its first kEarlySteps steps of 16 keys
// are a commit group of their own, so that begin() can replace those weights while the others run
// on.
#pragma once

#include "attention/sm90/work_iterator.cuh"
#include "common/ptx/wgmma.cuh"

#if IS_BALANCED
#include "attention/split/merge.cuh"
#endif

namespace tilewright::kernel {

// Unless the two products overlap, ptxas 13.0 can give the queries' registers to the weights.
static_assert(kOverlap || !kQInRegisters);

template <class Math>
class Mainloop {
 public:
  DEVICE Mainloop(Barriers& barriers, const AttentionParameters& p, int warp, Math& math)
      : barriers_(barriers), p_(p), warp_(warp), warpgroup_(warp / 4), math_(math) {}

  DEVICE void run() {
    if (warpgroup_ == kConsumerWarpgroups - 1) pingpong_pass();
    WorkIterator work(WorkIterator::Role::consumer, barriers_, p_);
    for (WorkIterator::Item item; work.find(item); work.advance()) {
      const WorkTile tile(p_, item);
      RowState state;
      resume(item, state);
      if (!tile.kv_blocks.empty()) {
        math_.open(tile, state);
        if constexpr (kOverlap) {
          attend_overlapped(tile, state);
        } else {
          attend_in_order(tile, state);
        }
        math_.close(state);
      }
      if (!leaves_unfinished(item, tile, state)) {
        const bool has_overflowed = math_.store(state, tile);
        if (kMayRetry) barriers_.overflow.note(has_overflowed & !tile.is_retry());
      }
    }
  }

 private:
  using RawScores = typename Math::RawScores;
  using Weights = typename Math::Weights;

  DEVICE void resume(const WorkItem& item, RowState& state) const {
    if (!kStreamK || !item.resumes()) return;
    barriers_.partial_ready.wait(0);
    StreamKPartial{p_.stream_k, int(blockIdx.x) - kClusterSize}.restore(state, warp_);
  }

  DEVICE bool leaves_unfinished(const WorkItem& item, const WorkTile&,
                                const RowState& state) const {
    if (!kStreamK || !item.hands_over()) return false;
    StreamKPartial{p_.stream_k, int(blockIdx.x)}.save(state, warp_);
    barriers_.partial_saved.arrive();
    return true;
  }

#if IS_BALANCED
  DEVICE void resume(PartCursor, RowState&) const {}

  DEVICE bool leaves_unfinished(PartCursor at, const WorkTile& tile, const RowState& state) const {
    const int slot = at.slot(p_, tile.rows());
    if (slot >= 0) store_part(state, p_, tile, 16 * warp_, slot);
    return slot >= 0;
  }
#endif

  // A block's Q·K is issued together with the P·V of the block before it, so a warpgroup's own
  // softmax also has a product to hide behind.
  DEVICE void attend_overlapped(const WorkTile& tile, RowState& state) {
    RawScores scores;
    Weights weights;
    math_.preset(scores);
    barriers_.keys.consumer_wait(current_);
    math_.issue_qk(scores, current_.stage);
    wgmma_wait<0>(scores);
    barriers_.keys.consumer_release<kClusterSize>(current_);
    if (kQInRegisters) math_.release_queries();
    math_.template begin<true>(scores, weights, state.softmax, tile, tile.kv_blocks.begin());
    math_.template end<true>(scores, weights, state, tile, tile.kv_blocks.begin());

    for (int position = tile.kv_blocks.begin() + 1; position < tile.kv_blocks.end(); ++position) {
      const KvState previous = current_;
      current_.advance();
      math_.preset(scores);
      barriers_.keys.consumer_wait(current_);
      pingpong_wait();
      math_.issue_qk(scores, current_.stage);
      math_.rescale_output(state);
      barriers_.values.consumer_wait(previous);
      math_.issue_pv(state.output, weights, previous.stage);
      pingpong_pass();

      constexpr int kOutputGroups = kEarlySteps > 0 ? 2 : 1;
      wgmma_wait<kOutputGroups>(scores);
      barriers_.keys.consumer_release<kClusterSize>(current_);
      math_.template begin<false>(scores, weights, state.softmax, tile, position);
      wgmma_wait<0>(state.output);
      barriers_.values.consumer_release<kClusterSize>(previous);
      math_.template end<false>(scores, weights, state, tile, position);
    }
    if (!kQInRegisters) math_.release_queries();
    math_.rescale_output(state);
    barriers_.values.consumer_wait(current_);
    finish_block(state.output, weights);
  }

  // One product at a time. That needs fewer registers, and leaves room for a third warpgroup.
  DEVICE void attend_in_order(const WorkTile& tile, RowState& state) {
    for (int position = tile.kv_blocks.begin(); position < tile.kv_blocks.end(); ++position) {
      RawScores scores;
      math_.preset(scores);
      barriers_.keys.consumer_wait(current_);
      pingpong_wait();
      math_.issue_qk(scores, current_.stage);
      pingpong_pass();
      barriers_.values.consumer_wait(current_);
      wgmma_wait<0>(scores);
      barriers_.keys.consumer_release<kClusterSize>(current_);
      if (position == tile.kv_blocks.end() - 1) math_.release_queries();

      Weights weights;
      math_.template begin<false>(scores, weights, state.softmax, tile, position);
      math_.template end<false>(scores, weights, state, tile, position);
      math_.rescale_output(state);
      finish_block(state.output, weights);
    }
  }

  DEVICE void finish_block(Output& output, const Weights& weights) {
    math_.issue_pv(output, weights, current_.stage);
    wgmma_wait<0>(output);
    barriers_.values.consumer_release<kClusterSize>(current_);
    current_.advance();
  }

  // Ping-pong: the warpgroups take turns on the tensor cores, so that one's softmax hides behind
  // another's products. Named barrier 1 + g joins warpgroup g and the one before it.
  DEVICE void pingpong_wait() const {
    if (kConsumerWarpgroups > 1) named_barrier_sync<256>(1 + warpgroup_);
  }
  DEVICE void pingpong_pass() const {
    const int next = warpgroup_ == kConsumerWarpgroups - 1 ? 0 : warpgroup_ + 1;
    if (kConsumerWarpgroups > 1) named_barrier_arrive<256>(1 + next);
  }

  Barriers& barriers_;
  const AttentionParameters& p_;
  const int warp_, warpgroup_;
  Math& math_;
  KvState current_;
};

// Adds weights times a block of 16-bit values.
DEVICE void issue_pv16(Output& output, const Weights16& weights, Descriptor values) {
  fence_operand(output);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kTileN / 16; ++step) {
    wgmma<kElement, true>(output, weights[step], values.plus(step * 16 * kPanelRowBytes), true);
    if (step == kEarlySteps - 1) wgmma_commit();
  }
  wgmma_commit();
}

// begin() calls this before it writes any weight.
template <class RawScores>
DEVICE void await_early_steps(RawScores& scores) {
  if constexpr (kEarlySteps > 0) wgmma_wait<1>(scores);
}

}  // namespace tilewright::kernel
