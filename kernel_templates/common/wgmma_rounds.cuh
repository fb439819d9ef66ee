// A consumer warp of the Hopper kernels that trade accuracy for speed. Four make a group, which
// takes 64 rows. Include this after the pipeline whose rings it reads.
//
// `Arithmetic` has the two products and the softmax between them. For each tile it gets open(),
// then for each block issue_scores(), begin(), end() and issue_output(), then close(). The block
// before may still add to the output during begin(), but not during end().
#pragma once

#include "common/wgmma.cuh"

namespace tilewright::kernel {

template <class Arithmetic>
class Rounds {
 public:
  DEVICE Rounds(Shared& shared, const AttentionParameters& p, int warp, Arithmetic& arithmetic)
      : shared_(shared), p_(p), warp_(warp), group_(warp / 4), arithmetic_(arithmetic) {}

  DEVICE void run() {
    if (group_ == kGroups - 1) pass_turn();
    Piece piece;
    for (int turn = 0; find_piece(p_, turn, piece); ++turn) {
      const Tile tile = tile_of(p_, piece);
      const int first_row = first_row_of_group(tile, 0) + 16 * warp_;
      RowState state;
      if (kMayCut && piece.resumes()) {
        shared_.state_ready.wait(0);
        Handover{p_.handover, int(blockIdx.x) - kCluster}.restore(state, warp_);
      }
      if (!tile.blocks.empty()) attend(tile, first_row, state);
      if (kMayCut && piece.hands_over()) {
        Handover{p_.handover, int(blockIdx.x)}.save(state, warp_);
        shared_.state_saved.arrive();
      } else {
        arithmetic_.store(state, tile, first_row, shared_address(shared_.staging[warp_]));
      }
    }
  }

 private:
  // A block's scores are issued together with the output of the block before it.
  DEVICE void attend(const Tile& tile, int first_row, RowState& state) {
    typename Arithmetic::Products products;
    typename Arithmetic::Weights weights;
    arithmetic_.open(tile, first_row);
    await(shared_.key_slots, cursor_);
    arithmetic_.issue_scores(products, cursor_.stage);
    wgmma_wait<0>(products);
    release(shared_.key_slots, cursor_);
    arithmetic_.template begin<true>(products, state.softmax, tile, first_row, tile.blocks.begin);
    arithmetic_.template end<true>(products, weights, state, tile.blocks.begin);

    for (int block = tile.blocks.begin + 1; block < tile.blocks.end; ++block) {
      const Cursor previous = cursor_;
      cursor_.advance();
      await(shared_.key_slots, cursor_);
      take_turn();
      arithmetic_.issue_scores(products, cursor_.stage);
      await(shared_.value_slots, previous);
      arithmetic_.issue_output(state.output, weights, previous.stage);
      pass_turn();

      wgmma_wait<1>(products);
      release(shared_.key_slots, cursor_);
      arithmetic_.template begin<false>(products, state.softmax, tile, first_row, block);
      wgmma_wait<0>(state.output);
      release(shared_.value_slots, previous);
      arithmetic_.template end<false>(products, weights, state, block);
    }
    await(shared_.value_slots, cursor_);
    arithmetic_.issue_output(state.output, weights, cursor_.stage);
    wgmma_wait<0>(state.output);
    release(shared_.value_slots, cursor_);
    cursor_.advance();
    arithmetic_.close(state);
  }

  // One group's softmax hides behind the next one's products.
  DEVICE void take_turn() const { asm volatile("bar.sync %0, 256;" ::"r"(1 + group_) : "memory"); }
  DEVICE void pass_turn() const {
    asm volatile("bar.arrive %0, 256;" ::"r"(group_ == kGroups - 1 ? 1 : group_ + 2) : "memory");
  }

  static DEVICE void await(Handshakes<kStages>& slots, Cursor at) {
    slots.full[at.stage].wait(at.parity);
  }

  static DEVICE void release(Handshakes<kStages>& slots, Cursor at) {
    if (lane_index() >= kCluster) return;
    Barrier& empty = slots.empty[at.stage];
    kCluster > 1 ? empty.arrive_at(lane_index()) : empty.arrive();
  }

  Shared& shared_;
  const AttentionParameters& p_;
  const int warp_, group_;
  Arithmetic& arithmetic_;
  Cursor cursor_;
};

// Adds weights times a block of 16-bit values.
DEVICE void issue_wide_output(Output& output, const Probabilities& weights, Descriptor values) {
  pin(output);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
    wgmma<true>(output, weights[step], values.plus(step * 16 * kPanelRowBytes), true);
  }
  wgmma_commit();
}

}  // namespace tilewright::kernel
