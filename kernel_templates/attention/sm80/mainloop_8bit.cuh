// One tile's way through its KV blocks with Q·K in INT8, and P·V in 16 bits or FP8, on mma.sync.
#pragma once

#include "attention/quant/epilogue.cuh"
#include "attention/sm80/mainloop.cuh"

namespace tilewright::kernel {

template <class Block>
DEVICE void copy_block(u32 to, const char* blocks, i64 index) {
  static_assert(sizeof(Block) <= sizeof(SharedStorage::ring[0]));
  const char* from = blocks + index * sizeof(Block) + 16 * threadIdx.x;
#pragma unroll
  for (u32 done = 0; done < sizeof(Block); done += 16 * kThreads) {
    if (done + 16 * kThreads <= sizeof(Block) || done + 16 * threadIdx.x < sizeof(Block)) {
      copy_async(to + 16 * threadIdx.x + done, from + done, true);
    }
  }
}

// An FP8 product truncates its sum, so each block's starts from 0 and is added in fp32.
DEVICE void gemm_pv(RowState (&states)[kWarpTiles],
                    const ByteOperand<kTileN> (&weights)[kWarpTiles], u32 values) {
#pragma unroll
  for (int sixteen = 0; sixteen < kHeadDim / 16; ++sixteen) {
    float sums[kWarpTiles][8] = {};
#pragma unroll
    for (int step = 0; step < kTileN / 32; ++step) {
      u32 operand[4];
      load_byte_operand<kTileN>(operand, values, sixteen, step);
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) mma_bytes(sums[i], weights[i][step], operand);
    }
#pragma unroll
    for (int i = 0; i < 8 * kWarpTiles; ++i) {
      states[i / 8].output[8 * sixteen + i % 8] += sums[i / 8][i % 8];
    }
  }
}

class Mainloop8 : public KvRing<Mainloop8> {
 public:
  // Starts the copies, so shared memory must be free.
  DEVICE Mainloop8(SharedStorage& shared, const QuantizedParameters& parameters,
                   const WorkTile& tile)
      : KvRing(shared, parameters.attention, tile), parameters_(parameters) {
    if (tile.kv_blocks.empty()) return;
    start_copies();
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) softmaxes_[i].open(parameters, tile, first_row(i));
  }

  DEVICE void copy_keys(u32 to, int position) const {
    copy_block<KeyBlock>(to, parameters_.keys,
                         first_kv_block_of(parameters_, tile_) + tile_.kv_blocks.index(position));
  }

  DEVICE void copy_values(u32 to, int position) const {
    if constexpr (kFp8) {
      copy_block<ValueBlock>(
          to, parameters_.values,
          first_kv_block_of(parameters_, tile_) + tile_.kv_blocks.index(position));
    } else {
      copy_rows<kHeadDim>(to, p_.v, position);
    }
  }

  DEVICE void attend(RowState (&states)[kWarpTiles]) {
    for (int position = tile_.kv_blocks.begin(); position < tile_.kv_blocks.end(); ++position) {
      const KeyBlock& keys =
          reinterpret_cast<const KeyBlock&>(shared_.ring[next_slot(position, 0)]);
      const float key_scale = keys.scales[lane_index() % 4];
      IntegerScores products[kWarpTiles];
#pragma unroll
      for (int i = 0; i < kWarpTiles * kTileN / 2; ++i)
        products[i / (kTileN / 2)][i % (kTileN / 2)] = kOriginBits;
      gemm_qk(products, shared_address(keys.bytes));
      const u32 values = slot_address(next_slot(position, 1));
      QuantizedWeights weights[kWarpTiles];
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) {
        Softmax& rows = states[i].softmax;
        softmaxes_[i].begin(products[i], key_scale, weights[i], rows, tile_, position);
        softmaxes_[i].end(products[i], weights[i], rows, p_, tile_, first_row(i), position);
        softmaxes_[i].rescale(states[i].output);
      }
      gemm_pv(states, weights, values);
    }
  }

  DEVICE bool store(RowState (&states)[kWarpTiles]) const {
    bool has_overflowed = false;
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      has_overflowed |=
          store_quantized_rows(states[i], parameters_, tile_, first_row(i), query_address(i));
    }
    return has_overflowed;
  }

 private:
  DEVICE void gemm_qk(IntegerScores (&products)[kWarpTiles], u32 keys) const {
#pragma unroll
    for (int step = 0; step < kHeadDim / 32; ++step) {
#pragma unroll
      for (int sixteen = 0; sixteen < kTileN / 16; ++sixteen) {
        u32 operand[4];
        load_byte_operand<kHeadDim>(operand, keys, sixteen, step);
#pragma unroll
        for (int i = 0; i < kWarpTiles; ++i) {
          mma_bytes(products[i] + 8 * sixteen, softmaxes_[i].queries[step], operand);
        }
      }
    }
  }

  const QuantizedParameters& parameters_;
  QuantizedSoftmax softmaxes_[kWarpTiles];
};

}  // namespace tilewright::kernel
