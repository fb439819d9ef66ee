// Attention for sm_90a. Blocks are persistent; one warpgroup loads through TMA, and kGroups others
// each take 64 rows through wgmma.
#include "common/key_mask.cuh"
#include "common/tma_pipeline.cuh"
#include "common/wgmma.cuh"

namespace tilewright::kernel {

#define TRACE_MEMBERS int events_ = 0;
#define EVENT(id) { if (lane_index() == 0 && warp_ % 4 == 0 && events_ < 1024) { u64 t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); reinterpret_cast<uint2*>(p_.handover.states + (32 << 20))[(blockIdx.x * 4 + group_) * 1024 + events_] = {u32(clock()) << 4 | id, id < 4 ? u32(t) : 0}; } ++events_; }
#define MARK(id) if constexpr (kTrace > 0) EVENT(id)
#define TRACE(id) if constexpr (kTrace > 1) { u32 c; asm volatile("mov.u32 %0, %%clock;" : "=r"(c) :: "memory"); if (lane_index() == 0 && warp_ % 4 == 0) reinterpret_cast<u32*>(p_.handover.states + (32 << 20))[((blockIdx.x * 4 + group_) * 1024 + (events_ & 1023)) * 2] = c << 4 | id; events_ = min(events_ + 1, 1023); }

class Consumer {
 public:
  DEVICE Consumer(Shared& shared, const AttentionParameters& p, int warp)
      : shared_(shared), p_(p), warp_(warp), group_(warp / 4) {}

  DEVICE void run() {
    if (group_ == kGroups - 1) pass_turn();
    Piece piece;
    for (int turn = 0; find_piece(p_, turn, piece); ++turn) {
      const Tile tile = tile_of(p_, piece);
      RowState state;
      MARK(0);
      if (kMayCut && piece.resumes()) {
        shared_.state_ready.wait(0);
        Handover{p_.handover, int(blockIdx.x) - kCluster}.restore(state, warp_);
      }
      if (!tile.blocks.empty()) {
        acquire_queries();
        MARK(1);
        if constexpr (kOverlap) {
          attend_overlapped(tile, state);
        } else {
          attend_in_order(tile, state);
        }
      }
      MARK(2);
      if (kMayCut && piece.hands_over()) {
        Handover{p_.handover, int(blockIdx.x)}.save(state, warp_);
        shared_.state_saved.arrive();
      } else {
        store_rows(state, p_, tile, first_row(tile), shared_address(shared_.staging[warp_]));
      }
      MARK(3);
    }
  }

 private:
  TRACE_MEMBERS
  DEVICE int first_row(const Tile& tile) const { return first_row_of_group(tile, 0) + 16 * warp_; }

  // The groups take turns on the tensor cores, so that one's softmax hides behind another's products.
  DEVICE void take_turn() const {
    if (kTurns) asm volatile("bar.sync %0, 256;" ::"r"(1 + group_) : "memory");
  }
  DEVICE void pass_turn() const {
    if (kTurns) asm volatile("bar.arrive %0, 256;" ::"r"(group_ == kGroups - 1 ? 1 : 2 + group_) : "memory");
  }

  DEVICE void acquire_queries() {
    shared_.query_slots.full[group_].wait(query_parity_);
    query_parity_ ^= 1;
    if constexpr (kQInRegisters) {
      const u32 address = shared_address(&shared_.queries[group_]) +
                          warp_ % 4 * 16 * kPanelRowBytes + operand_offset();
#pragma unroll
      for (int step = 0; step < kChannels / 16; ++step) {
        load_matrices(queries_[step], at_step<kGroupRows>(address, step));
      }
    }
  }

  DEVICE void release_queries() const {
    if (lane_index() == 0) shared_.query_slots.empty[group_].arrive();
  }

  static DEVICE void release(Handshakes<kStages>& slots, Cursor at) {
    if constexpr (kCluster > 1) {
      if (lane_index() < kCluster) slots.empty[at.stage].arrive_at(lane_index());
    } else {
      if (lane_index() == 0) slots.empty[at.stage].arrive();
    }
  }

  static DEVICE void await(Handshakes<kStages>& slots, Cursor at) {
    slots.full[at.stage].wait(at.parity);
  }

  DEVICE void issue_scores(Scores& scores, Cursor at) const {
    const Descriptor keys = Descriptor::of(shared_.keys[0]).plus(at.stage * sizeof(shared_.keys[0]));
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      const Descriptor these_keys = keys.plus(at_step<kKeys>(0, step));
      if constexpr (kQInRegisters) {
        wgmma<false>(scores, queries_[step], these_keys, step > 0);
      } else {
        const Descriptor queries = Descriptor::of(shared_.queries[0]).plus(group_ * sizeof(shared_.queries[0]));
        wgmma<false>(scores, queries.plus(at_step<kGroupRows>(0, step)), these_keys, step > 0);
      }
    }
    wgmma_commit();
  }

  DEVICE void issue_output(Output& output, const Probabilities& probabilities, Cursor at) const {
    const Descriptor values = Descriptor::of(shared_.values[0]).plus(at.stage * sizeof(shared_.values[0]));
    pin(output);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      wgmma<true>(output, probabilities[step], values.plus(step * 16 * kPanelRowBytes), true);
    }
    wgmma_commit();
  }

  DEVICE bool raise(Scores& scores, const Tile& tile, int block, Softmax& softmax) const {
    cap_and_mask(scores, p_, tile, first_row(tile), block);
    return softmax.raise<(kLazy > 0)>(scores, p_.scale);
  }

  DEVICE void finish(Scores& scores, Probabilities& probabilities, RowState& state, bool rose) const {
    if (kLazy == 2 && rose) {
      state.softmax.exponentiate(scores, p_.scale);
      narrow(scores, probabilities);
      state.softmax.rescale(state.output);
      pin(state.output);
    } else {
      if (kLazy == 1 && rose) state.softmax.rescale(state.output);
      state.softmax.exponentiate(scores, p_.scale);
      narrow(scores, probabilities);
      if (kLazy == 0) state.softmax.rescale(state.output);
      pin(state.output);
    }
  }

  // One product at a time, which needs the fewest registers.
  DEVICE void attend_in_order(const Tile& tile, RowState& state) {
    for (int block = tile.blocks.begin; block < tile.blocks.end; ++block, cursor_.advance()) {
      Scores scores;
      Probabilities probabilities;
      await(shared_.key_slots, cursor_);
      if (kTurns == 2) take_turn();
      TRACE(4);
      issue_scores(scores, cursor_);
      if (kTurns == 2) pass_turn();
      TRACE(5);
      wgmma_wait<0>(scores);
      TRACE(7);
      release(shared_.key_slots, cursor_);
      if (block == (kQInRegisters ? tile.blocks.begin : tile.blocks.end - 1)) release_queries();
      const bool rose = raise(scores, tile, block, state.softmax);
      TRACE(8);
      finish(scores, probabilities, state, rose);
      await(shared_.value_slots, cursor_);
      TRACE(10);
      if (kTurns == 1) take_turn();
      issue_output(state.output, probabilities, cursor_);
      if (kTurns == 1) pass_turn();
      TRACE(6);
      wgmma_wait<0>(state.output);
      TRACE(9);
      release(shared_.value_slots, cursor_);
    }
  }

  // A block's scores are issued together with the output of the block before it.
  DEVICE void attend_overlapped(const Tile& tile, RowState& state) {
    Scores scores;
    Probabilities probabilities;
    await(shared_.key_slots, cursor_);
    issue_scores(scores, cursor_);
    wgmma_wait<0>(scores);
    release(shared_.key_slots, cursor_);
    if (kQInRegisters) release_queries();
    raise(scores, tile, tile.blocks.begin, state.softmax);
    state.softmax.exponentiate(scores, p_.scale);
    narrow(scores, probabilities);
    state.softmax.rescale(state.output);
    bool rose = false;

    for (int block = tile.blocks.begin + 1; block < tile.blocks.end; ++block) {
      const Cursor previous = cursor_;
      cursor_.advance();
      await(shared_.key_slots, cursor_);
      if (kLazy != 3) await(shared_.value_slots, previous);
      TRACE(10);
      take_turn();
      TRACE(4);
      issue_scores(scores, cursor_);
      TRACE(5);
      if (kTurns == 2) pass_turn();
      if (kLazy == 3) {
        if (rose) state.softmax.rescale(state.output);
        await(shared_.value_slots, previous);
      }
      issue_output(state.output, probabilities, previous);
      if (kTurns == 1) pass_turn();
      TRACE(6);
      wgmma_wait<1>(scores);
      TRACE(7);
      release(shared_.key_slots, cursor_);
      rose = raise(scores, tile, block, state.softmax);
      TRACE(8);
      if constexpr (kOverlap == 2) {
        state.softmax.exponentiate(scores, p_.scale);
        pin(scores);
        // This ends the basic block. Else ptxas hoists the next wait above the exponentials.
        await(shared_.value_slots, previous);
      }
      wgmma_wait<0>(state.output);
      TRACE(9);
      release(shared_.value_slots, previous);
      if constexpr (kOverlap == 2) {
        narrow(scores, probabilities);
        if (kLazy != 3 && rose) state.softmax.rescale(state.output);
      } else {
        finish(scores, probabilities, state, rose);
      }
    }
    if (!kQInRegisters) release_queries();
    if (kLazy == 3 && rose) state.softmax.rescale(state.output);
    await(shared_.value_slots, cursor_);
    issue_output(state.output, probabilities, cursor_);
    wgmma_wait<0>(state.output);
    release(shared_.value_slots, cursor_);
    cursor_.advance();
  }

  Shared& shared_;
  const AttentionParameters& p_;
  const int warp_, group_;
  Cursor cursor_;
  u32 query_parity_ = 0;
  Operand<kChannels> queries_;
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void attention(
    const __grid_constant__ HopperParameters parameters) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = warp_index();
  let_later_kernels_start();
  if (warp == 0 && elect()) shared.init_barriers();
  if (warp == 1 && elect()) prefetch_first_tile(parameters);
  __syncthreads();
  if constexpr (kCluster > 1) sync_cluster();

  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
    wait_for_earlier_kernels();
    if (warp == 0) {
      load_keys_and_values(shared, parameters);
    } else if (warp == 1) {
      if (elect()) load_queries(shared, parameters);
    } else if (kMayCut && warp == 2) {
      if (elect()) relay_handovers(shared, parameters.attention);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
    wait_for_earlier_kernels();
    Consumer(shared, parameters.attention, warp - 4).run();
  }
}

}  // namespace tilewright::kernel
