// A first launch turns each sequence's padding mask into bits and a span. Padding at the ends then
// costs the main kernel nothing: it skips those blocks. If there are holes, it follows a list of
// the blocks that are left, and reads bits only in those that a hole reaches.
#pragma once

#include "attention/kv_blocks.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

// A sequence's bits for one KV block.
class KeyBits {
 public:
  DEVICE KeyBits(const KeyMaskParameters& mask, int batch, int block)
      : sixteens_(reinterpret_cast<const u16*>(mask.bits + i64(batch) * mask.words) +
                  block * (kTileN / 16)) {}

  DEVICE u32 sixteen(int index) const { return sixteens_[index]; }

  DEVICE int count() const {
    int attended = 0;
#pragma unroll
    for (int i = 0; i < kTileN / 16; ++i) attended += __popc(sixteen(i));
    return attended;
  }

 private:
  const u16* sixteens_;
};

// One warp runs this.
DEVICE void list_attended_blocks(const KeyMaskParameters& mask, int batch) {
  const int blocks = ceil_div(mask.keys, kTileN), first = batch * mask.capacity;
  int listed = 0;
  for (int block = lane_index(); block - lane_index() <= blocks; block += 32) {
    const int attended = block < blocks ? KeyBits(mask, batch, block).count() : 0;
    const int rank = append(listed, attended > 0);
    if (block <= blocks) mask.ranks[first + block] = rank;
    if (attended > 0) {
      mask.entries[first + rank] =
          KvBlock{block, attended < kTileN ? KvBlock::kHasHoles : 0U}.entry();
    }
  }
}

extern "C" __global__ __launch_bounds__(KeyMaskParameters::kThreads) void summarize_key_mask(
    const __grid_constant__ WorkParameters p) {
  if constexpr (kKeyMask) {
    __shared__ int begin, end, attended;
    if (threadIdx.x == 0) begin = p.key_mask.keys, end = attended = 0;
    __syncthreads();
    let_later_kernels_start();
    wait_for_earlier_kernels();

    const KeyMaskParameters& mask = p.key_mask;
    const u8* bytes = mask.bytes + blockIdx.x * mask.stride;
    Span found{p.key_mask.keys, 0};
    int count = 0;
    for (int word = warp_index(); word < mask.words; word += KeyMaskParameters::kThreads / 32) {
      const int key = word * 32 + lane_index();
      const u32 bits = __ballot_sync(kWholeWarp, key < p.key_mask.keys && bytes[key] != 0);
      if (lane_index() == 0) mask.bits[i64(blockIdx.x) * mask.words + word] = bits;
      if (bits == 0) continue;
      found = {min(found.begin, word * 32 + __ffs(bits) - 1), word * 32 + 32 - __clz(bits)};
      count += __popc(bits);
    }
    if (lane_index() == 0) {
      atomicMin(&begin, found.begin);
      atomicMax(&end, found.end);
      atomicAdd(&attended, count);
    }
    __syncthreads();
    if (threadIdx.x == 0) mask.summaries[blockIdx.x] = {{begin, end}, attended < end - begin};
    if (!kListed && attended < end - begin && warp_index() == 0) {
      list_attended_blocks(mask, blockIdx.x);
    }
  }
}

}  // namespace tilewright::kernel
