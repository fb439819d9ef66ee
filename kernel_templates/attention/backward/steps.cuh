// A tile's steps: each block of queries that sees it, with each head of its group. They descend,
// because under a causal mask all tiles then start at the same block and go on side by side, which
// keeps that block in the L2. Tiles that will end together ascend instead (order.cuh).
#pragma once

#include "attention/backward/sequence.cuh"

namespace tilewright::kernel {

struct Step {
  // The lowest 16 bits are two for each strip of 16 keys: see BlockFlag.
  enum Flag : u32 {
    kStrips = 0xffff,
    kMixed = 1 << 16,  // the dense mask is read
    kEdge = 1 << 17,   // some query's span leaves out some of the keys
    kLast = 1 << 18,
  };

  int head, block;
  u32 flags;

  DEVICE bool is(Flag flag) const { return (flags & flag) != 0; }
  DEVICE int first_query() const { return block * kTileM; }
};

class Steps {
 public:
  DEVICE Steps(const BackwardParameters& b, const KeyTile& tile) : b_(b), tile_(tile) {
    const Sequence& sequence = tile.sequence;
    const Span queries = overlap(sequence.mask.seeing(tile.keys()), {0, sequence.tokens});
    last_block_ = u32(queries.end - 1) / kTileM;
    const int blocks = queries.empty() ? 0 : last_block_ + 1 - u32(queries.begin) / kTileM;
    left_ = {0, blocks * kGroupSize};
    if (tile.partial >= 0) left_ = even_part(left_, tile.part, b.order.parts);
    // A position below 0 stands for its complement.
    if (kCausal && tile.ascends) left_ = {-left_.end, 0};
    skip_hidden();
  }

  DEVICE bool empty() const { return left_.empty(); }

  DEVICE Step take() {
    Step step = front();
    const Sequence& sequence = tile_.sequence;
    const Span plain = sequence.mask.seen_by_all(sequence.queries_of(step.block));
    if (plain.begin > tile_.keys().begin || plain.end < tile_.keys().end) step.flags |= Step::kEdge;
    ++left_.begin;
    skip_hidden();
    if (empty()) step.flags |= Step::kLast;
    return step;
  }

  DEVICE int slab(const Step& step) const { return tile_.sequence.slab(b_, step.head, step.block); }

  // How many earlier tiles add to the step's slab.
  DEVICE int rank(const Step& step) const {
    const int first = u32(tile_.sequence.mask.seen_by(step.first_query()).begin) / kTileN;
    if constexpr (kListed)
      return cell(step, tile_.index).shown_before - cell(step, first).shown_before;
    return tile_.index - first;
  }

 private:
  DEVICE Step front() const {
    const u32 position = kCausal && left_.begin < 0 ? ~left_.begin : left_.begin;
    Step step{int(tile_.kv_head * kGroupSize + position % kGroupSize),
              int(last_block_ - position / kGroupSize), 0};
    if constexpr (kListed) step.flags = cell(step, tile_.index).flags;
    return step;
  }

  DEVICE void skip_hidden() {
    while (kListed && !empty() && !front().is(Step::kStrips)) ++left_.begin;
  }

  DEVICE const Cell& cell(const Step& step, int key_tile) const {
    return b_.cells.at(tile_.sequence.batch, step.head, step.block, key_tile);
  }

  const BackwardParameters& b_;
  const KeyTile& tile_;
  int last_block_;
  Span left_;
};

}  // namespace tilewright::kernel
