// Brings an aligned 16-bit mask to a warp's slab by TMA. A bias is mixed in every block, and its
// cp.async would hold up the softmax's own instructions. Any other mask is left to MaskStream.
#pragma once

#include "attention/sparse/mask_stream.cuh"
#include "common/ptx/tma.cuh"

namespace tilewright::kernel {

class MaskBoxes {
 public:
  DEVICE MaskBoxes(const TmaParameters& parameters, u32 slab, Barrier& landed)
      : parameters_(parameters), slab_(slab), landed_(landed), stream_(slab) {}

  DEVICE void open(const AttentionParameters& p, const WorkTile& tile, int first_row) {
    if (!has_map()) stream_.open(p, tile, first_row);
  }

  DEVICE void fetch(const MaskParameters& mask, const WorkTile& tile, int first_row,
                    int first_key) const {
    if (!has_map()) return stream_.fetch(mask, tile, first_row, first_key);
    __syncwarp();
    if (!elect()) return;
    const TmaCoord at{tile.head_of(first_row), WorkTile::token_of(first_row), tile.batch};
    landed_.arrive_expecting(sizeof(Tile));
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      load_box<1>(static_cast<char*>(__cvta_shared_to_generic(slab_ + panel * Tile::kPanelBytes)),
                  landed_, parameters_.mask, first_key + panel * kPanelChannels, at, Reuse::often);
    }
  }

  template <class Visit>
  DEVICE void read(const MaskParameters& mask, Visit visit) {
    if (!has_map()) return stream_.read(mask, visit);
    landed_.wait(phase_);
    phase_ ^= 1;
    read_matrices([&](int step) { return at_step<16>(slab_ + operand_offset(), step); }, visit);
  }

 private:
  using Tile = SharedTile<16, kTileN>;
  static_assert(kMaskBytes != 2 || (sizeof(Tile) <= kSlabBytes && kSlabBytes % alignof(Tile) == 0));

  DEVICE bool has_map() const { return kMaskBytes == 2 && parameters_.has_mask_map; }

  const TmaParameters& parameters_;
  const u32 slab_;
  Barrier& landed_;
  MaskStream<0> stream_;
  u32 phase_ = 0;
};

}  // namespace tilewright::kernel
