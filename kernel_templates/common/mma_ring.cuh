// What the mma.sync kernels share, from sm_80 on: a ring that cp.async fills with keys and values,
// and the product with 16-bit values. Each warp takes kStrips strips of 16 rows.
#pragma once

#include "common/epilogue.cuh"

namespace tilewright::kernel {

struct Shared {
  SharedTile<kRows> queries;
  SharedTile<kKeys> ring[kSlots];  // blocks of keys and of values, in turn
};
static_assert(sizeof(Shared) <= kTileBytes);

// 16 bytes, or zeros without a read. It takes no L2 policy: with one, ptxas 13.0 emits an illegal
// instruction in some configs.
DEVICE void copy_async(u32 to, const char* from, bool is_present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(is_present ? 16 : 0)
               : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Eight threads copy a row of a panel. Rows outside `present` become zeros, as do those that
// `address_in_pass` finds absent.
constexpr int kRowsAPass = kThreads / 8;
DEVICE int copied_row() { return threadIdx.x / 8; }

template <int kTileRows, class AddressInPass>
DEVICE void copy_tile(u32 tile, Span present, AddressInPass address_in_pass) {
  static_assert(kTileRows % kRowsAPass == 0);
  const int chunk = threadIdx.x % 8;
#pragma unroll
  for (int pass = 0; pass < kTileRows / kRowsAPass; ++pass) {
    bool is_present = copied_row() >= present.begin - pass * kRowsAPass &&
                      copied_row() < present.end - pass * kRowsAPass;
    const char* from = address_in_pass(pass, is_present) + 16 * chunk;
    const u32 to = tile + swizzled(copied_row() + pass * kRowsAPass % 8, chunk) +
                   pass * kRowsAPass / 8 * 8 * kPanelRowBytes;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      copy_async(to + panel * SharedTile<kTileRows>::kPanelBytes, from + panel * kPanelRowBytes,
                 is_present && 8 * panel + chunk < kHeadDim / 8);
    }
  }
}

// Adds a 16 x 16 by 16 x 16 product to eight elements of an accumulator.
DEVICE void mma(float* sums, const u32 (&a)[4], const u32 (&b)[4]) {
#define MMA(TYPE)                                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]))
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* d = sums + 4 * half;
    if constexpr (kFp16) {
      MMA("f16");
    } else {
      MMA("bf16");
    }
  }
#undef MMA
}

DEVICE void multiply_values(RowState (&states)[kStrips],
                            const Probabilities (&probabilities)[kStrips], u32 values) {
  values += operand_offset();
#pragma unroll
  for (int sixteen = 0; sixteen < kKeys / 16; ++sixteen) {
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      u32 operand[4];
      load_transposed_matrices(operand,
                               at_step<kKeys>(values, step) + sixteen * 16 * kPanelRowBytes);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        mma(states[strip].output + 8 * step, probabilities[strip][sixteen], operand);
      }
    }
  }
}

// Item 0 is a block's keys, item 1 its values, item 2 the next block's keys, and so on. `Pipeline`
// copies them, with copy_keys() and copy_values().
template <class Pipeline>
class MmaRing {
 public:
  DEVICE int strip_index(int strip) const { return first_strip_ + strip; }

 protected:
  DEVICE MmaRing(Shared& shared, const AttentionParameters& p, const Tile& tile)
      : shared_(shared), p_(p), tile_(tile), first_strip_(warp_index() * kStrips) {}

  DEVICE int first_row(int strip) const { return tile_.first_row + 16 * strip_index(strip); }

  // Where a strip's 16-bit queries lie, and its output later passes through.
  DEVICE u32 query_address(int strip) const {
    return shared_address(&shared_.queries) + strip_index(strip) * kStagingBytes;
  }

  DEVICE u32 slot_address(int slot) const {
    return shared_address(shared_.ring) + slot * sizeof(shared_.ring[0]);
  }

  DEVICE void start_copies() const {
#pragma unroll
    for (int slot = 0; slot < kSlots - 1; ++slot) copy_item(tile_.blocks.begin, slot, slot);
  }

  // Waits for an item and gives its slot. A later one starts into the slot that every warp has just
  // left.
  DEVICE int next_slot(int block, int item) {
    wait_for_copies<kSlots - 2>();
    __syncthreads();
    const int slot = kSlots == 2 ? item : slot_;
    copy_item(block, item + kSlots - 1, (slot == 0 ? kSlots : slot) - 1);
    slot_ = slot == kSlots - 1 ? 0 : slot + 1;
    return slot;
  }

  // A block of 16-bit keys or values.
  DEVICE void copy_rows(u32 to, const Rows& tensor, int block) const {
    const int first = block * kKeys + copied_row();
    const char* start = tensor.at(tile_.batch, tile_.first_key + first, tile_.kv_head);
    copy_tile<kKeys>(to, tile_.readable_in(block), [&](int pass, bool& is_present) -> const char* {
      if constexpr (kPageSize > 0) {
        const u32 key = first + pass * kRowsAPass;
        const u32 page = is_present ? tile_.page_of(p_, key) : p_.pages;
        is_present = page < p_.pages;  // as TMA does, so that an entry of -1 gives zeros
        return tensor.at(is_present ? page : 0, key % kPageKeys, tile_.kv_head);
      }
      return start + pass * kRowsAPass * tensor.token_stride;
    });
  }

  Shared& shared_;
  const AttentionParameters& p_;
  const Tile& tile_;

 private:
  DEVICE void copy_item(int block, int item, int slot) const {
    const Pipeline& pipeline = static_cast<const Pipeline&>(*this);
    block += item / 2;
    if (block < tile_.blocks.end) {
      item % 2 == 0 ? pipeline.copy_keys(slot_address(slot), block)
                    : pipeline.copy_values(slot_address(slot), block);
    }
    commit_copies();
  }

  const int first_strip_;
  int slot_ = 0;
};

}  // namespace tilewright::kernel
