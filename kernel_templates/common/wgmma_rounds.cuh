// A consumer warp of a Hopper kernel. Four make a group, which takes 64 rows.
//
// `Arithmetic` has the two products and the softmax between them. A tile gets open(), its blocks,
// close() and store(), and release_queries() once no product will read them from shared memory. A
// block gets issue_scores(), begin(), end(), settle() and issue_output(). store() says whether an
// output overflowed.
//
// With overlap, the next block's scores are issued before settle(), and the block before is still
// adding to the output during begin(). Its first kEarlySteps steps of 16 keys are a commit group of
// their own, so that begin() can replace those weights while the others run on.
#pragma once

#include "common/rings.cuh"
#include "common/wgmma.cuh"

namespace tilewright::kernel {

// Unless the two products overlap, ptxas 13.0 can give the queries' registers to the weights.
static_assert(kOverlap || !kQInRegisters);

template <class Arithmetic>
class Rounds {
 public:
  DEVICE Rounds(Rings& rings, const AttentionParameters& p, int warp, Arithmetic& arithmetic)
      : rings_(rings), p_(p), warp_(warp), group_(warp / 4), arithmetic_(arithmetic) {}

  DEVICE void run() {
    if (group_ == kGroups - 1) pass_turn();
    Itinerary itinerary(Itinerary::Role::consumer, rings_, p_);
    for (Piece piece; itinerary.find(piece); itinerary.advance()) {
      const Tile tile = tile_of(p_, piece);
      RowState state;
      if (kMayCut && piece.resumes()) {
        rings_.state_ready.wait(0);
        Handover{p_.handover, int(blockIdx.x) - kCluster}.restore(state, warp_);
      }
      if (!tile.blocks.empty()) {
        arithmetic_.open(tile, state);
        if constexpr (kOverlap) {
          attend_overlapped(tile, state);
        } else {
          attend_in_order(tile, state);
        }
        arithmetic_.close(state);
      }
      if (kMayCut && piece.hands_over()) {
        Handover{p_.handover, int(blockIdx.x)}.save(state, warp_);
        rings_.state_saved.arrive();
      } else {
        const bool has_overflowed = arithmetic_.store(state, tile);
        if (kMayRedo) rings_.verdict.note(has_overflowed & !tile.is_redone());
      }
    }
  }

 private:
  using Products = typename Arithmetic::Products;
  using Weights = typename Arithmetic::Weights;

  // A block's scores are issued together with the output of the block before it, so a group's own
  // softmax also has a product to hide behind.
  DEVICE void attend_overlapped(const Tile& tile, RowState& state) {
    Products products;
    Weights weights;
    await(rings_.keys, cursor_);
    arithmetic_.issue_scores(products, cursor_.stage);
    wgmma_wait<0>(products);
    release(rings_.keys, cursor_);
    if (kQInRegisters) arithmetic_.release_queries();
    arithmetic_.template begin<true>(products, weights, state.softmax, tile, tile.blocks.begin);
    arithmetic_.template end<true>(products, weights, state, tile, tile.blocks.begin);

    for (int block = tile.blocks.begin + 1; block < tile.blocks.end; ++block) {
      const Cursor previous = cursor_;
      cursor_.advance();
      await(rings_.keys, cursor_);
      take_turn();
      arithmetic_.issue_scores(products, cursor_.stage);
      arithmetic_.settle(state);
      await(rings_.values, previous);
      arithmetic_.issue_output(state.output, weights, previous.stage);
      pass_turn();

      constexpr int kOutputGroups = kEarlySteps > 0 ? 2 : 1;
      wgmma_wait<kOutputGroups>(products);
      release(rings_.keys, cursor_);
      arithmetic_.template begin<false>(products, weights, state.softmax, tile, block);
      wgmma_wait<0>(state.output);
      release(rings_.values, previous);
      arithmetic_.template end<false>(products, weights, state, tile, block);
    }
    if (!kQInRegisters) arithmetic_.release_queries();
    arithmetic_.settle(state);
    await(rings_.values, cursor_);
    finish_block(state.output, weights);
  }

  // One product at a time. That needs fewer registers, and leaves room for a third group.
  DEVICE void attend_in_order(const Tile& tile, RowState& state) {
    for (int block = tile.blocks.begin; block < tile.blocks.end; ++block) {
      Products products;
      await(rings_.keys, cursor_);
      take_turn();
      arithmetic_.issue_scores(products, cursor_.stage);
      pass_turn();
      await(rings_.values, cursor_);
      wgmma_wait<0>(products);
      release(rings_.keys, cursor_);
      if (block == tile.blocks.end - 1) arithmetic_.release_queries();

      Weights weights;
      arithmetic_.template begin<false>(products, weights, state.softmax, tile, block);
      arithmetic_.template end<false>(products, weights, state, tile, block);
      arithmetic_.settle(state);
      finish_block(state.output, weights);
    }
  }

  DEVICE void finish_block(Output& output, const Weights& weights) {
    arithmetic_.issue_output(output, weights, cursor_.stage);
    wgmma_wait<0>(output);
    release(rings_.values, cursor_);
    cursor_.advance();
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

  Rings& rings_;
  const AttentionParameters& p_;
  const int warp_, group_;
  Arithmetic& arithmetic_;
  Cursor cursor_;
};

DEVICE int first_row_of_warp(const Tile& tile, int warp) {
  return first_row_of_group(tile, 0) + 16 * warp;
}

// Adds weights times a block of 16-bit values.
DEVICE void issue_output16(Output& output, const Probabilities& weights, Descriptor values) {
  pin(output);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
    wgmma<true>(output, weights[step], values.plus(step * 16 * kPanelRowBytes), true);
    if (step == kEarlySteps - 1) wgmma_commit();
  }
  wgmma_commit();
}

// begin() calls this before it writes any weight.
template <class Products>
DEVICE void await_early_steps(Products& products) {
  if constexpr (kEarlySteps > 0) wgmma_wait<1>(products);
}

}  // namespace tilewright::kernel
