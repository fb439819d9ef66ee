// A consumer warp of the Hopper kernel. Four of them make a group, which takes 64 rows.
#pragma once

#include "common/tma_pipeline.cuh"
#include "common/wgmma.cuh"

namespace tilewright::kernel {

// Unless the two products overlap, ptxas 13.0 can give the queries' registers to the probabilities.
static_assert(kOverlap || !kQInRegisters);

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
      if (kMayCut && piece.resumes()) {
        shared_.state_ready.wait(0);
        Handover{p_.handover, int(blockIdx.x) - kCluster}.restore(state, warp_);
      }
      if (!tile.blocks.empty()) {
        acquire_queries();
        if constexpr (kOverlap) {
          attend_overlapped(tile, state);
        } else {
          attend_in_order(tile, state);
        }
      }
      if (kMayCut && piece.hands_over()) {
        Handover{p_.handover, int(blockIdx.x)}.save(state, warp_);
        shared_.state_saved.arrive();
      } else {
        store_rows(state, p_, tile, first_row(tile), shared_address(shared_.staging[warp_]));
      }
    }
  }

 private:
  // A block's scores are issued together with the output of the block before it, so a group's own
  // softmax also has a product to hide behind.
  DEVICE void attend_overlapped(const Tile& tile, RowState& state) {
    Softmax& softmax = state.softmax;
    Scores scores;
    Probabilities probabilities;
    await(shared_.key_slots, cursor_);
    issue_scores(scores);
    wgmma_wait<0>(scores);
    release(shared_.key_slots, cursor_);
    if (kQInRegisters) release_queries();
    cap_and_mask(scores, p_, tile, first_row(tile), tile.blocks.begin);
    softmax.begin<true>(scores, p_.scale);
    softmax.end(scores, probabilities, p_.scale);
    bool rose = kMayCut;  // a fresh output is all zeros

    for (int block = tile.blocks.begin + 1; block < tile.blocks.end; ++block) {
      const Cursor previous = cursor_;
      cursor_.advance();
      await(shared_.key_slots, cursor_);
      take_turn();
      issue_scores(scores);
      if (rose) softmax.rescale(state.output);
      await(shared_.value_slots, previous);
      issue_output(state.output, probabilities, previous);
      pass_turn();

      wgmma_wait<1>(scores);
      release(shared_.key_slots, cursor_);
      cap_and_mask(scores, p_, tile, first_row(tile), block);
      softmax.begin(scores, p_.scale);
      wgmma_wait<0>(state.output);
      release(shared_.value_slots, previous);
      rose = softmax.rose();
      softmax.end(scores, probabilities, p_.scale);
    }
    if (!kQInRegisters) release_queries();
    if (rose) softmax.rescale(state.output);
    await(shared_.value_slots, cursor_);
    finish_block(state.output, probabilities);
  }

  // One product at a time. That needs fewer registers, and leaves room for a third group.
  DEVICE void attend_in_order(const Tile& tile, RowState& state) {
    for (int block = tile.blocks.begin; block < tile.blocks.end; ++block) {
      Scores scores;
      await(shared_.key_slots, cursor_);
      take_turn();
      issue_scores(scores);
      pass_turn();
      await(shared_.value_slots, cursor_);
      wgmma_wait<0>(scores);
      release(shared_.key_slots, cursor_);
      if (block == tile.blocks.end - 1) release_queries();

      Probabilities probabilities;
      cap_and_mask(scores, p_, tile, first_row(tile), block);
      state.softmax.begin(scores, p_.scale);
      state.softmax.end(scores, probabilities, p_.scale);
      // Without a branch, this hides among the exponentials.
      state.softmax.rescale(state.output);
      finish_block(state.output, probabilities);
    }
  }

  DEVICE void finish_block(Output& output, const Probabilities& probabilities) {
    issue_output(output, probabilities, cursor_);
    wgmma_wait<0>(output);
    release(shared_.value_slots, cursor_);
    cursor_.advance();
  }

  DEVICE void issue_scores(Scores& scores) const {
    const Descriptor queries = Descriptor::of(shared_.queries, group_);
    const Descriptor keys = Descriptor::of(shared_.keys, cursor_.stage);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      const Descriptor these_keys = keys.plus(at_step<kKeys>(0, step));
      if constexpr (kQInRegisters) {
        wgmma<false>(scores, queries_[step], these_keys, step > 0);
      } else {
        wgmma<false>(scores, queries.plus(at_step<kGroupRows>(0, step)), these_keys, step > 0);
      }
    }
    wgmma_commit();
  }

  DEVICE void issue_output(Output& output, const Probabilities& probabilities, Cursor at) const {
    const Descriptor values = Descriptor::of(shared_.values, at.stage);
    pin(output);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      wgmma<true>(output, probabilities[step], values.plus(step * 16 * kPanelRowBytes), true);
    }
    wgmma_commit();
  }

  // The groups take turns on the tensor cores, so that one's softmax hides behind another's
  // products. Named barrier 1 + g joins group g and the one before it.
  DEVICE void take_turn() const {
    if (kGroups > 1) asm volatile("bar.sync %0, 256;" ::"r"(1 + group_) : "memory");
  }
  DEVICE void pass_turn() const {
    const int next = group_ == kGroups - 1 ? 0 : group_ + 1;
    if (kGroups > 1) asm volatile("bar.arrive %0, 256;" ::"r"(1 + next) : "memory");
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

  static DEVICE void await(Handshakes<kStages>& slots, Cursor at) {
    slots.full[at.stage].wait(at.parity);
  }

  static DEVICE void release(Handshakes<kStages>& slots, Cursor at) {
    if constexpr (kCluster > 1) {
      if (lane_index() < kCluster) slots.empty[at.stage].arrive_at(lane_index());
    } else {
      if (lane_index() == 0) slots.empty[at.stage].arrive();
    }
  }

  DEVICE int first_row(const Tile& tile) const { return first_row_of_group(tile, 0) + 16 * warp_; }

  Shared& shared_;
  const AttentionParameters& p_;
  const int warp_, group_;
  Cursor cursor_;
  u32 query_parity_ = 0;
  Operand<kChannels> queries_;
};

}  // namespace tilewright::kernel
