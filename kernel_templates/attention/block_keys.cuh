// The keys of a thread's scores in one KV block, as the variants take them.
#pragma once

#include "attention/kv_blocks.cuh"
#include "common/tile/fragments.cuh"

namespace tilewright::kernel {

class BlockKeys {
 public:
  using Column = ActiveVariants::Column;

  // Each lane works out a few of the block's columns. A block ahead, no load is waited for.
  DEVICE void prepare(const AttentionParameters& p, int batch, KvBlock block) {
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i) {
      const int key = block.first_key() + 32 * i + lane_index();
      __builtin_assume(key >= 0);
      columns_[i] = ActiveVariants::prepare_column(batch, key, p.variants);
    }
  }

  // Calls `visit` with each score's place and key. The whole warp calls this.
  template <class Visit>
  DEVICE void for_each(KvBlock block, Visit visit) const {
    constexpr int kAlignment = kTileN & -kTileN;
    const int first = block.first_key();
    __builtin_assume(first >= 0 && first < 1 << 30);
    int lane = lane_column();
    // Else what a variant does with the keys' low bits is hoisted out of the main loop, and spills.
    fence_operand(lane);
    lane &= 6;
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) {
      if (half_of(i) != 0) continue;
      const int offset = column_of(i);
      // In this form the compiler sees which bits all of the keys share.
      const int index = (first + offset / kAlignment * kAlignment) | lane | offset % kAlignment;
      const Key<Column> key{index, first | lane, offset,
                            from_lane(columns_[offset / 32], offset % 32 + lane)};
      visit(i, key);
      visit(i + 2, key);
    }
  }

 private:
  static constexpr int kColumnsPerLane = ceil_div(kTileN, 32);

  static DEVICE Column from_lane(Column column, int lane) {
    if constexpr (!__is_empty(Column)) {
      u32 words[ceil_div(sizeof column, 4)] = {};
      memcpy(words, &column, sizeof column);
#pragma unroll
      for (u32& word : words) word = __shfl_sync(kWholeWarp, word, lane);
      memcpy(&column, words, sizeof column);
    }
    return column;
  }

  Column columns_[kColumnsPerLane];
};

}  // namespace tilewright::kernel
