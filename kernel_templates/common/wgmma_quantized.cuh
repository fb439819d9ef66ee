// The arithmetic of `int8` and `int8_fp8`, for Rounds.
#pragma once

#include "common/bulk_pipeline.cuh"
#include "common/wgmma_bytes.cuh"
#include "common/wgmma_rounds.cuh"

namespace tilewright::kernel {

// An FP8 product keeps only 14 bits of its sum and truncates the rest, so a long sum would drift.
// Every so often the output is folded into fp32 totals in shared memory, and starts again from 0.
class FoldedOutput {
 public:
  static constexpr int kBlocksAFold = 1024 / kKeys;

  DEVICE void open(ValueRing<true>& shared, Output& output) {
#pragma unroll
    for (int i = 0; i < kChannels / 8; ++i) {
      float* four = output + 4 * i;
      shared.totals[i][threadIdx.x - 128] = {four[0], four[1], four[2], four[3]};
      four[0] = four[1] = four[2] = four[3] = 0;
    }
    shrink_[0] = shrink_[1] = 1;
  }

  // Comes after each block's rescaling of the output.
  DEVICE void follow(ValueRing<true>& shared, Output& output, const QuantizedStrip& strip,
                     int block) {
    shrink_[0] *= strip.shrink(0), shrink_[1] *= strip.shrink(1);
    if (u32(block) % kBlocksAFold != 0) return;
    close(shared, output);
    open(shared, output);
  }

  DEVICE void close(const ValueRing<true>& shared, Output& output) const {
#pragma unroll
    for (int i = 0; i < kChannels / 8; ++i) {
      const float4 total = shared.totals[i][threadIdx.x - 128];
      float* four = output + 4 * i;
      four[0] += total.x * shrink_[0], four[1] += total.y * shrink_[0];
      four[2] += total.z * shrink_[1], four[3] += total.w * shrink_[1];
    }
  }

 private:
  float shrink_[2];  // what the totals have yet to be multiplied by
};

template <bool kIsFp8>
class QuantizedArithmetic {
 public:
  using Products = CodeProducts;
  using Weights = QuantizedWeights;

  DEVICE QuantizedArithmetic(Shared& shared, const QuantizedParameters& parameters)
      : shared_(shared), ring_(shared), parameters_(parameters) {}

  DEVICE void open(const Tile& tile, int first_row) {
    strip_.open(parameters_.attention, tile, first_row);
  }

  DEVICE void issue_scores(Products& products, int stage) {
    const KeyBlock& keys = shared_.keys[stage];
    key_scale_ = keys.scales[lane_index() % 4];
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kHeadDim / 32; ++step) {
      wgmma_bytes(products, strip_.queries[step], byte_descriptor<kKeys>(keys.codes, step),
                  step > 0);
    }
    wgmma_commit();
  }

  template <bool kIsFirstBlock>
  DEVICE void begin(Products& products, Softmax& rows, const Tile& tile, int first_row, int block) {
    strip_.begin<kIsFirstBlock>(products, key_scale_, rows, parameters_.attention, tile, first_row,
                                block);
  }

  template <bool kIsFirstBlock>
  DEVICE void end(const Products& products, Weights& weights, RowState& state, int block) {
    strip_.end(products, weights, state.output);
    if constexpr (kIsFp8 && kIsFirstBlock) {
      folded_.open(ring_, state.output);
    } else if constexpr (kIsFp8) {
      folded_.follow(ring_, state.output, strip_, block);
    }
  }

  template <int kSteps>
  DEVICE void issue_output(Output& output, const u32 (&weights)[kSteps][4], int stage) const {
    if constexpr (kIsFp8) {
      pin(output);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        wgmma_bytes(output, weights[step],
                    byte_descriptor<kHeadDim>(ring_.values[stage].codes, step), true);
      }
      wgmma_commit();
    } else {
      issue_wide_output(output, weights, Descriptor::of(ring_.values, stage));
    }
  }

  DEVICE void close(RowState& state) const {
    if constexpr (kIsFp8) folded_.close(ring_, state.output);
  }

  DEVICE void store(RowState& state, const Tile& tile, int first_row, u32 staging) const {
    QuantizedStrip::store(state, parameters_, tile, first_row, staging);
  }

 private:
  Shared& shared_;
  ValueRing<kIsFp8>& ring_;
  const QuantizedParameters& parameters_;
  QuantizedStrip strip_;
  FoldedOutput folded_;
  float key_scale_;
};

}  // namespace tilewright::kernel
