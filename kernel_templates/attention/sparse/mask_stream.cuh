// Brings the mixed blocks of a dense mask to a warp's scores. Each warp copies its own 16 rows into
// a slab of shared memory by cp.async, a block ahead, so it needs no barrier with any other.
#pragma once

#include "attention/sparse/mask_elements.cuh"
#include "attention/work_tile.cuh"
#include "common/tile/shared_tile.cuh"

namespace tilewright::kernel {

// A row has a chunk to spare: for a mask that is not aligned, and against bank conflicts.
constexpr int kSlabRowBytes = kTileN * kMaskBytes + 16;
static_assert(!kMask || 16 * kSlabRowBytes <= kSlabBytes);

// Calls `visit` with each score's place, and its 16-bit element in the lowest bytes.
template <class AddressOfStep, class Visit>
DEVICE void read_matrices(AddressOfStep address_of, Visit visit) {
#pragma unroll
  for (int step = 0; step < kTileN / 16; ++step) {
    u32 pairs[4];
    load_matrices(pairs, address_of(step));
#pragma unroll
    for (int i = 0; i < 8; ++i) visit(8 * step + i, pairs[i / 2] >> i % 2 * 16);
  }
}

// Between fetch() and read(), the warp commits `kLaterGroups` other groups of copies, or more.
template <int kLaterGroups>
class MaskStream {
 public:
  DEVICE explicit MaskStream(u32 slab = 0) : slab_(slab) {}

  // The four threads that hold a row's scores also copy it.
  DEVICE void open(const WorkParameters& p, const WorkTile& tile, int first_row) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowIndex at = tile.index_of(first_row + row_of_half(half));
      rows_[half] = p.mask.values.at(at.batch, at.head, min(at.query, p.mask.queries - 1));
    }
  }

  // Its copies are one commit group.
  DEVICE void fetch(const MaskParameters& mask, const WorkTile&, int /*first_row*/,
                    int first_key) const {
    __syncwarp();
    if (mask.values.column_stride != kMaskBytes) [[unlikely]] {
      gather(mask, first_key);
    } else if (has_one_row(mask)) {
      copy_covering<32>(mask, slab_, 0, first_key);
    } else if (is_aligned(mask) && first_key + kTileN <= mask.keys) [[likely]] {
      copy_whole(first_key);
    } else {
      copy_covering<4>(mask, slab_row(0), 0, first_key);
      copy_covering<4>(mask, slab_row(1), 1, first_key);
    }
    commit_copies();
  }

  // Calls `visit` with each score's place, and its element in the lowest bytes.
  template <class Visit>
  DEVICE void read(const MaskParameters& mask, Visit visit) const {
    wait_for_copies<kLaterGroups>();
    __syncwarp();
    if (kMaskBytes == 2 && is_aligned(mask)) [[likely]] {
      const u32 address = slab_ + lane_index() % 16 * pitch(mask) + lane_index() / 16 * 16;
      read_matrices([&](int step) { return address + 32 * step; }, visit);
      return;
    }
    const u32 starts[2] = {start_of(mask, 0), start_of(mask, 1)};
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) {
      visit(i, load_shared<kMaskBytes>(starts[half_of(i)] + column_of(i) * kMaskBytes));
    }
  }

 private:
  DEVICE u32 slab_row(int half) const { return slab_ + row_of_half(half) * kSlabRowBytes; }

  // Then only that is copied. Sixteen copies from every warp would queue at one line of the L2.
  static DEVICE bool has_one_row(const MaskParameters& mask) {
    return mask.values.column_stride == kMaskBytes && mask.values.row_stride == 0 &&
           (kPackedHeads == 1 || mask.values.head_stride == 0);
  }
  static DEVICE int pitch(const MaskParameters& mask) {
    return has_one_row(mask) ? 0 : kSlabRowBytes;
  }

  // How far into its first chunk a row begins.
  DEVICE int shift(const MaskParameters& mask, int half) const {
    return mask.values.column_stride == kMaskBytes ? u64(rows_[half]) % 16 : 0;
  }
  DEVICE bool is_aligned(const MaskParameters& mask) const {
    return __all_sync(kWholeWarp, (shift(mask, 0) | shift(mask, 1)) == 0);
  }
  DEVICE u32 start_of(const MaskParameters& mask, int half) const {
    return slab_ + row_of_half(half) * pitch(mask) + shift(mask, half) + lane_column() * kMaskBytes;
  }

  DEVICE void copy_whole(int first_key) const {
    constexpr int kBytes = kTileN * kMaskBytes;
    const int mine = lane_index() % 4 * 16;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const char* from = rows_[half] + (u32(first_key) * kMaskBytes + mine);
#pragma unroll
      for (int byte = 0; byte < kBytes; byte += 64) {
        if (byte + 64 <= kBytes || byte + mine < kBytes) {
          copy_async(slab_row(half) + mine + byte, from + byte, true);
        }
      }
    }
  }

  // The aligned chunks that cover the block's keys in one row, up to the row's end.
  template <int kLanes>
  DEVICE void copy_covering(const MaskParameters& mask, u32 to, int half, int first_key) const {
    const char* from = rows_[half] + u32(first_key) * kMaskBytes - shift(mask, half);
    const int bytes = min(kTileN, mask.keys - first_key) * kMaskBytes + shift(mask, half);
#pragma unroll 1
    for (int byte = lane_index() % kLanes * 16; byte < bytes; byte += 16 * kLanes) {
      copy_part_async(to + byte, from + byte, min(bytes - byte, 16));
    }
  }

  // For keys that do not lie side by side.
  DEVICE void gather(const MaskParameters& mask, int first_key) const {
#pragma unroll 2
    for (int key = lane_index() % 4; key < kTileN; key += 4) {
      const i64 offset = min(first_key + key, mask.keys - 1) * mask.values.column_stride;
      const u32 bits[2] = {load_mask_element(rows_[0] + offset),
                           load_mask_element(rows_[1] + offset)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store_shared<kMaskBytes>(slab_row(half) + key * kMaskBytes, bits[half]);
      }
    }
  }

  u32 slab_;
  const char* rows_[2];
};

}  // namespace tilewright::kernel
