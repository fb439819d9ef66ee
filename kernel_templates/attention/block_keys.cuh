// The keys of a thread's scores in one KV block, as the variants take them.
#pragma once

#include "attention/kv_blocks.cuh"
#include "common/tile/fragments.cuh"

namespace tilewright::kernel {

class BlockKeys {
 public:
  DEVICE BlockKeys(const AttentionParameters& p, int batch, KvBlock block)
      : first_(block.first_key()), lane_(lane_column()) {
    // Else what a variant does with the keys' low bits is hoisted out of the main loop, and spills.
    asm volatile("" : "+r"(lane_));
    __builtin_assume(first_ >= 0 && first_ < 1 << 30);
#pragma unroll
    for (int i = 0; i < kColumnsPerLane; ++i) {
      columns_[i] = ActiveVariants::prepare_column(batch, first_ + 32 * i + lane_index(), p.variants);
    }
  }

  // Calls `visit` with each score's place and key. The whole warp calls this.
  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    constexpr int kAlignment = kTileN & -kTileN;
    const int lane = lane_ & 6;
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) {
      if (half_of(i) != 0) continue;
      const int offset = column_of(i);
      // In this form the compiler sees which bits all of the keys share.
      const int index = (first_ + offset / kAlignment * kAlignment) | lane | offset % kAlignment;
      const Key<Column> key{index, first_ | lane, offset,
                            from_lane(columns_[offset / 32], offset % 32 + lane)};
      visit(i, key);
      visit(i + 2, key);
    }
  }

 private:
  using Column = ActiveVariants::Column;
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

  int first_, lane_;
  Column columns_[kColumnsPerLane];
};

}  // namespace tilewright::kernel
