// The KV blocks that a tile visits, and their order. Producers and consumers loop over the same
// positions, from begin() to end(), and ask which keys each stands for. Stream-K and split-KV cut
// the positions too, so none of them assumes that a tile's blocks lie side by side.
#pragma once

#include "attention/config.cuh"

namespace tilewright::kernel {

// Whether a query's span of keys can start after key 0.
constexpr bool kSpansBeginLate = kWindowed || kKeyMask;

// A block, and what must be done to its scores beside the rows' spans. A list's entry is its index
// and its flags in one word.
struct KvBlock {
  enum Flag : u32 {
    kHasHoles = 1,  // the padding mask hides some of its keys
    kMixed = 2,     // the dense mask is read
    kUneven = 4,    // it lies across blocks of the block mask that differ
    kPartial = 8,   // the variants are asked which keys are visible
  };
  static constexpr int kFlagBits = 4;

  int index;
  u32 flags;

  static DEVICE KvBlock of(u32 entry) { return {int(entry >> kFlagBits), entry}; }
  DEVICE u32 entry() const { return u32(index) << kFlagBits | flags; }

  DEVICE int first_key() const { return index * kTileN; }
  DEVICE bool is(Flag flag) const { return (flags & flag) != 0; }
};

// A position is a block's own index, or its place among the entries of all lists.
class KvBlocks {
 public:
  KvBlocks() = default;
  // Every row's span holds the keys of `unmasked`.
  DEVICE KvBlocks(Span blocks, Span unmasked) : positions_(blocks), unmasked_(unmasked) {}

  DEVICE void follow(const u32* entries, Span positions) {
    entries_ = entries, positions_ = positions;
  }

  DEVICE int begin() const { return positions_.begin; }
  DEVICE int end() const { return positions_.end; }
  DEVICE bool empty() const { return positions_.empty(); }

  // A list has room for a read at end().
  DEVICE KvBlock at(int position) const {
    if (kListed || (kKeyMask && entries_ != nullptr)) return KvBlock::of(entries_[position]);
    return {position, 0};
  }
  DEVICE int index(int position) const { return at(position).index; }
  DEVICE int first_key(int position) const { return at(position).first_key(); }

  // The keys of the blocks, if they follow no list.
  DEVICE Span keys() const { return {begin() * kTileN, end() * kTileN}; }
  DEVICE Span unmasked() const { return unmasked_; }

  // Whether some row's span of keys leaves out a part of the block.
  DEVICE bool needs_mask(KvBlock block) const {
    const int key = block.first_key();
    return key + kTileN > unmasked_.end || (kSpansBeginLate && key < unmasked_.begin);
  }

  DEVICE void keep_within(Span positions) { positions_ = overlap(positions_, positions); }
  DEVICE void keep_part(int index, Divisor parts) {
    positions_ = even_part(positions_, index, parts);
  }

  // Keeps every block off the fast paths, and needs no register for a flag.
  DEVICE void mask_every_block() { unmasked_.end = kNoKeys; }
  DEVICE bool masks_every_block() const { return unmasked_.end == kNoKeys; }

 private:
  static constexpr int kNoKeys = -0x7fffffff;

  Span positions_, unmasked_;
  const u32* entries_ = nullptr;
};

}  // namespace tilewright::kernel
