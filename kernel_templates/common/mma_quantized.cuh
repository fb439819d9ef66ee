// The main loop of the portable 8-bit kernel.
#pragma once

#include "common/mma_ring.cuh"
#include "common/quantized_strip.cuh"

namespace tilewright::kernel {

// Each adds a 16 x 32 by 32 x 16 product to eight elements of an accumulator.
// clang-format off
#define DEFINE_BYTE_MMA(SUM, CONSTRAINT, TYPES)                                                   \
  DEVICE void mma_bytes(SUM* sums, const u32 (&a)[4], const u32 (&b)[4]) {                        \
    _Pragma("unroll") for (int half = 0; half < 2; ++half) {                                      \
      SUM* d = sums + 4 * half;                                                                   \
      asm("mma.sync.aligned.m16n8k32.row.col." TYPES                                              \
          " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                      \
          : CONSTRAINT(d[0]), CONSTRAINT(d[1]), CONSTRAINT(d[2]), CONSTRAINT(d[3])                \
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]));  \
    }                                                                                             \
  }
DEFINE_BYTE_MMA(int, "+r", "s32.s8.s8.s32")
DEFINE_BYTE_MMA(float, "+f", "f32.e4m3.e4m3.f32")
#undef DEFINE_BYTE_MMA
// clang-format on

// Sixteen rows of a matrix of bytes, at a step of 32 columns.
template <int kColumns>
DEVICE void load_byte_operand(u32 (&to)[4], u32 matrix, int sixteen, int step) {
  const int lane = lane_index();
  load_matrices(to, matrix + chunk_offset<kColumns>(lane % 8 + lane / 16 * 8, lane / 8 % 2) +
                        chunk_offset<kColumns>(16 * sixteen, 2 * step));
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

// An FP8 product truncates its sum, so each block's starts from 0 and is added in fp32.
DEVICE void multiply_values(RowState (&states)[kStrips],
                            const ByteOperand<kKeys> (&weights)[kStrips], u32 values) {
#pragma unroll
  for (int sixteen = 0; sixteen < kHeadDim / 16; ++sixteen) {
    float sums[kStrips][8] = {};
#pragma unroll
    for (int step = 0; step < kKeys / 32; ++step) {
      u32 operand[4];
      load_byte_operand<kKeys>(operand, values, sixteen, step);
#pragma unroll
      for (int i = 0; i < kStrips; ++i) mma_bytes(sums[i], weights[i][step], operand);
    }
#pragma unroll
    for (int i = 0; i < 8 * kStrips; ++i) {
      states[i / 8].output[8 * sixteen + i % 8] += sums[i / 8][i % 8];
    }
  }
}

class QuantizedPipeline : public MmaRing<QuantizedPipeline> {
 public:
  // Starts the copies, so shared memory must be free.
  DEVICE QuantizedPipeline(Shared& shared, const QuantizedParameters& parameters, const Tile& tile)
      : MmaRing(shared, parameters.attention, tile), parameters_(parameters) {
    if (tile.blocks.empty()) return;
    start_copies();
#pragma unroll
    for (int i = 0; i < kStrips; ++i) strips_[i].open(p_, tile, first_row(i));
  }

  DEVICE void copy_keys(u32 to, int block) const {
    copy_block<KeyBlock>(to, parameters_.keys, first_block_of(parameters_, tile_) + block);
  }

  DEVICE void copy_values(u32 to, int block) const {
    if constexpr (kFp8) {
      copy_block<ValueBlock>(to, parameters_.values, first_block_of(parameters_, tile_) + block);
    } else {
      copy_rows(to, p_.v, block);
    }
  }

  DEVICE void attend(RowState (&states)[kStrips]) {
    for (int block = tile_.blocks.begin; block < tile_.blocks.end; ++block) {
      const KeyBlock& keys = reinterpret_cast<const KeyBlock&>(shared_.ring[next_slot(block, 0)]);
      const float key_scale = keys.scales[lane_index() % 4];
      CodeProducts products[kStrips] = {};
      multiply_keys(products, shared_address(keys.codes));
      const u32 values = slot_address(next_slot(block, 1));
      QuantizedWeights weights[kStrips];
#pragma unroll
      for (int i = 0; i < kStrips; ++i) {
        Softmax& rows = states[i].softmax;
        strips_[i].begin(products[i], key_scale, weights[i], rows, tile_, block);
        strips_[i].end(products[i], weights[i], rows, p_, tile_, first_row(i), block);
        strips_[i].rescale(states[i].output);
      }
      multiply_values(states, weights, values);
    }
  }

  DEVICE bool store(RowState (&states)[kStrips]) const {
    bool has_overflowed = false;
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      has_overflowed |=
          QuantizedStrip::store(states[i], parameters_, tile_, first_row(i), query_address(i));
    }
    return has_overflowed;
  }

 private:
  DEVICE void multiply_keys(CodeProducts (&products)[kStrips], u32 keys) const {
#pragma unroll
    for (int step = 0; step < kHeadDim / 32; ++step) {
#pragma unroll
      for (int sixteen = 0; sixteen < kKeys / 16; ++sixteen) {
        u32 operand[4];
        load_byte_operand<kHeadDim>(operand, keys, sixteen, step);
#pragma unroll
        for (int i = 0; i < kStrips; ++i) {
          mma_bytes(products[i] + 8 * sixteen, strips_[i].queries[step], operand);
        }
      }
    }
  }

  const QuantizedParameters& parameters_;
  QuantizedStrip strips_[kStrips];
};

}  // namespace tilewright::kernel
