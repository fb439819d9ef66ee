// A CTA of a portable kernel works through its parts of split-KV.
#pragma once

#include "attention/sm80/mainloop.cuh"
#include "attention/split/merge.cuh"

namespace tilewright::kernel {

// `attended` is called after each part's last block.
template <class Attended>
DEVICE void attend_parts(const AttentionParameters& p, Attended attended) {
  extern __shared__ __align__(1024) char memory[];
  clear_padding_rows(p, kThreads / 32, warp_index());
  for (PartCursor at(p); at.has_part(); at.advance(p)) {
    const WorkTile tile(p, at);
    Mainloop16 mainloop(*reinterpret_cast<SharedStorage*>(memory), p, tile);
    RowState states[kWarpTiles];
    mainloop.attend(states);
    attended();
    if (const int slot = at.slot(p, tile.rows()); slot < 0) {
      mainloop.store(states);
    } else {
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i)
        store_part(states[i], p, tile, 16 * mainloop.warp_tile_index(i), slot, mainloop.slice());
    }
    if (!kBalanced) break;
    __syncthreads();
  }
}

}  // namespace tilewright::kernel
