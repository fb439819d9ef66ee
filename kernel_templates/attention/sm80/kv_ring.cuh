// A ring in shared memory, which cp.async fills with blocks of keys and of values in turn. Every
// warp copies and every warp computes, so a __syncthreads() guards each slot.
#pragma once

#include "attention/epilogue.cuh"

namespace tilewright::kernel {

// A row of an FP8 cache lies as one of half as many 16-bit channels.
constexpr int kStoredQk = kHeadDimQk / (1 + kFp8Cache), kStoredV = kHeadDimV / (1 + kFp8Cache);
constexpr int kLoadsOfBlock = kSharedKv ? 1 : 2;

struct SharedStorage {
  SharedTile<kTileM, max(kHeadDimQk, kSlices* kPanelChannels)> queries;
  SharedTile<kTileN, max(kStoredQk, kStoredV)> ring[kSlots];
};
// The slabs of a dense mask follow it.
static_assert(sizeof(SharedStorage) + kSlices * kTileM / 16 * kSlabBytes <= kStorageBytes);

using Copy = TileCopy<kThreads>;

// Load 0 is a block's keys, load 1 its values, load 2 the next block's keys, and so on; under
// kSharedKv there are only keys. `Mainloop` derives from this, and copies them with copy_keys() and
// copy_values().
template <class Mainloop>
class KvRing {
 public:
  // Of this warp's tile number `i`, among the CTA's.
  DEVICE int warp_tile_index(int i) const { return first_warp_tile_ + i; }

 protected:
  DEVICE KvRing(SharedStorage& shared, const AttentionParameters& p, const WorkTile& tile)
      : shared_(shared),
        p_(p),
        tile_(tile),
        first_warp_tile_((kSlices == 1 ? warp_index() : warp_index() % kRowWarps) * kWarpTiles) {}

  // Of the output's channels.
  static DEVICE int slice() { return kSlices == 1 ? 0 : warp_index() / kRowWarps; }

  DEVICE int first_row(int i) const { return tile_.first_row + 16 * warp_tile_index(i); }

  // Where a warp tile's 16-bit queries lie, and its output later passes through.
  DEVICE u32 query_address(int i) const {
    return shared_address(&shared_.queries) + warp_tile_index(i) * kStagingBytes;
  }

  DEVICE u32 slab_address(int i) const {
    return shared_address(&shared_ + 1) + (slice() * kTileM / 16 + warp_tile_index(i)) * kSlabBytes;
  }

  DEVICE u32 slot_address(int slot) const {
    return shared_address(shared_.ring) + slot * sizeof(shared_.ring[0]);
  }

  DEVICE void start_copies() const {
#pragma unroll
    for (int slot = 0; slot < kSlots - 1; ++slot) start_load(tile_.kv_blocks.begin(), slot, slot);
  }

  // Waits for a load and gives its slot. A later one starts into the slot that every warp has just
  // left.
  DEVICE int next_slot(int position, int load) {
    wait_for_copies<kSlots - 2>();
    __syncthreads();
    const int slot = kSlots == kLoadsOfBlock ? load : slot_;
    start_load(position, load + kSlots - 1, (slot == 0 ? kSlots : slot) - 1);
    slot_ = slot == kSlots - 1 ? 0 : slot + 1;
    return slot;
  }

  // A block of keys or values, as the cache holds them.
  template <int kHeadDim>
  DEVICE void copy_rows(u32 to, const Rows& tensor, int position) const {
    const int first = tile_.kv_blocks.first_key(position) + Copy::row();
    const char* start = tensor.at(tile_.batch, tile_.first_key + first, tile_.kv_head);
    Copy::copy<kTileN, kHeadDim>(
        to, tile_.readable_in(position), [&](int pass, bool& is_present) -> const char* {
          if constexpr (kPageSize > 0) {
            const u32 key = first + pass * Copy::kRowsPerPass;
            const u32 page = is_present ? tile_.page_of(p_, key) : p_.pages;
            is_present = page < p_.pages;  // as TMA does, so that an entry of -1 gives zeros
            return tensor.at(is_present ? page : 0, key % kPageKeys, tile_.kv_head);
          }
          return start + pass * Copy::kRowsPerPass * tensor.token_stride;
        });
  }

  SharedStorage& shared_;
  const AttentionParameters& p_;
  const WorkTile& tile_;

 private:
  static constexpr int kRowWarps = kThreads / 32 / kSlices;

  DEVICE void start_load(int position, int load, int slot) const {
    const Mainloop& mainloop = static_cast<const Mainloop&>(*this);
    position += load / kLoadsOfBlock;
    if (position < tile_.kv_blocks.end()) {
      load % kLoadsOfBlock == 0 ? mainloop.copy_keys(slot_address(slot), position)
                                : mainloop.copy_values(slot_address(slot), position);
    }
    commit_copies();
  }

  const int first_warp_tile_;
  int slot_ = 0;
};

}  // namespace tilewright::kernel
