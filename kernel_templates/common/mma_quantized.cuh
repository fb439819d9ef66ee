// The main loop of the portable 8-bit kernel. It has the exact kernel's ring of keys and values.
#pragma once

#include "common/mma_pipeline.cuh"
#include "common/quantized_strip.cuh"

namespace tilewright::kernel {

// Each adds a 16 x 32 by 32 x 16 product to eight elements of an accumulator.
#define MMA_BYTES(TYPES, SUM)                                                                  \
  _Pragma("unroll") for (int half = 0; half < 2; ++half) {                                     \
    auto* d = sums + 4 * half;                                                                 \
    asm("mma.sync.aligned.m16n8k32.row.col." TYPES                                             \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
        : SUM(d[0]), SUM(d[1]), SUM(d[2]), SUM(d[3])                                           \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1])); \
  }
DEVICE void mma_int8(int* sums, const u32 (&a)[4],
                     const u32 (&b)[4]){MMA_BYTES("s32.s8.s8.s32", "+r")} DEVICE
    void mma_fp8(float* sums, const u32 (&a)[4], const u32 (&b)[4]) {
  MMA_BYTES("f32.e4m3.e4m3.f32", "+f")
}
#undef MMA_BYTES

// Sixteen rows of a matrix of bytes, at a step of 32 columns.
template <int kMatrixRows>
DEVICE void load_byte_operand(u32 (&to)[4], u32 matrix, int sixteen, int step) {
  const int lane = lane_index();
  load_matrices(to, matrix + chunk_offset<kMatrixRows>(lane % 8 + lane / 16 * 8, lane / 8 % 2) +
                        chunk_offset<kMatrixRows>(16 * sixteen, 2 * step));
}

template <class Block>
DEVICE void copy_block(u32 to, const char* blocks, i64 index) {
  static_assert(sizeof(Block) <= sizeof(SharedTile<kKeys>));
  const char* from = blocks + index * sizeof(Block) + 16 * threadIdx.x;
#pragma unroll
  for (u32 done = 0; done < sizeof(Block); done += 16 * kThreads) {
    if (done + 16 * kThreads <= sizeof(Block) || done + 16 * threadIdx.x < sizeof(Block)) {
      copy_async(to + 16 * threadIdx.x + done, from + done, true);
    }
  }
}

class QuantizedPipeline {
 public:
  // Starts the copies, so shared memory must be free.
  DEVICE QuantizedPipeline(Shared& shared, const QuantizedParameters& parameters, const Tile& tile)
      : shared_(shared),
        parameters_(parameters),
        tile_(tile),
        first_strip_(warp_index() * kStrips) {
    if (tile.blocks.empty()) return;
#pragma unroll
    for (int slot = 0; slot < kSlots - 1; ++slot) copy_item(tile.blocks.begin, slot, slot);
#pragma unroll
    for (int i = 0; i < kStrips; ++i) strips_[i].open(parameters.attention, tile, first_row(i));
  }

  DEVICE int strip_index(int strip) const { return first_strip_ + strip; }

  DEVICE void attend(RowState (&states)[kStrips]) {
    for (int block = tile_.blocks.begin; block < tile_.blocks.end; ++block) {
      const KeyBlock& keys = *reinterpret_cast<const KeyBlock*>(next_item(block, 0));
      const float key_scale = keys.scales[lane_index() % 4];
      CodeProducts products[kStrips] = {};
      multiply_keys(products, shared_address(keys.codes));
      const u32 values = shared_address(next_item(block, 1));
      QuantizedWeights weights[kStrips];
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        strips_[i].begin(products[i], key_scale, states[i].softmax, parameters_.attention, tile_,
                         first_row(i), block);
        strips_[i].end(products[i], weights[i], states[i].output);
      }
      if constexpr (kFp8) {
        multiply_codes(states, weights, values);
      } else {
        multiply_values(states, weights, values);
      }
    }
  }

  DEVICE void store(RowState (&states)[kStrips]) const {
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      const u32 staging = shared_address(&shared_.queries) + strip_index(i) * kStagingBytes;
      QuantizedStrip::store(states[i], parameters_, tile_, first_row(i), staging);
    }
  }

 private:
  DEVICE int first_row(int strip) const { return tile_.first_row + 16 * strip_index(strip); }

  // Item 0 is the keys of `block`, item 1 its values, item 2 the next block's keys, and so on.
  DEVICE void copy_item(int block, int item, int slot) const {
    block += item / 2;
    if (block < tile_.blocks.end) {
      const u32 to = shared_address(&shared_.ring[slot]);
      const i64 index = first_block_of(parameters_, tile_) + block;
      if (item % 2 == 0) {
        copy_block<KeyBlock>(to, parameters_.keys, index);
      } else if (kFp8) {
        copy_block<ValueBlock>(to, parameters_.values, index);
      } else {
        const Rows& v = parameters_.attention.v;
        const char* start = v.at(tile_.batch, block * kKeys + copied_row(), tile_.kv_head);
        copy_tile<kKeys>(to, tile_.stored_keys - block * kKeys, [&](int pass, bool) {
          return start + pass * kRowsAPass * v.token_stride;
        });
      }
    }
    commit_copies();
  }

  // Waits for an item, and starts a later one into the slot that every warp has just left.
  DEVICE const void* next_item(int block, int item) {
    wait_for_copies<kSlots - 2>();
    __syncthreads();
    const int slot = kSlots == 2 ? item : slot_;
    copy_item(block, item + kSlots - 1, (slot + kSlots - 1) % kSlots);
    slot_ = slot == kSlots - 1 ? 0 : slot + 1;
    return &shared_.ring[slot];
  }

  DEVICE void multiply_keys(CodeProducts (&products)[kStrips], u32 keys) const {
#pragma unroll
    for (int step = 0; step < kHeadDim / 32; ++step) {
#pragma unroll
      for (int sixteen = 0; sixteen < kKeys / 16; ++sixteen) {
        u32 operand[4];
        load_byte_operand<kKeys>(operand, keys, sixteen, step);
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          mma_int8(products[i] + 8 * sixteen, strips_[i].queries[step], operand);
        }
      }
    }
  }

  // An FP8 product truncates its sum, so each block's starts from 0 and is added in fp32.
  static DEVICE void multiply_codes(RowState (&states)[kStrips],
                                    const QuantizedWeights (&weights)[kStrips], u32 values) {
#pragma unroll
    for (int sixteen = 0; sixteen < kHeadDim / 16; ++sixteen) {
      float sums[kStrips][8] = {};
#pragma unroll
      for (int step = 0; step < kKeys / 32; ++step) {
        u32 operand[4];
        load_byte_operand<kHeadDim>(operand, values, sixteen, step);
#pragma unroll
        for (int i = 0; i < kStrips; ++i) mma_fp8(sums[i], weights[i][step], operand);
      }
#pragma unroll
      for (int i = 0; i < 8 * kStrips; ++i) {
        states[i / 8].output[8 * sixteen + i % 8] += sums[i / 8][i % 8];
      }
    }
  }

  template <int kSteps>
  static DEVICE void multiply_values(RowState (&states)[kStrips],
                                     const u32 (&weights)[kStrips][kSteps][4], u32 values) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int sixteen = 0; sixteen < kHeadDim / 16; ++sixteen) {
        u32 operand[4];
        load_transposed_matrices(operand, at_step<kKeys>(values + operand_offset(), sixteen) +
                                              step * 16 * kPanelRowBytes);
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          mma(states[i].output + 8 * sixteen, weights[i][step], operand);
        }
      }
    }
  }

  Shared& shared_;
  const QuantizedParameters& parameters_;
  const Tile& tile_;
  const int first_strip_;
  int slot_ = 0;
  QuantizedStrip strips_[kStrips];
};

}  // namespace tilewright::kernel
