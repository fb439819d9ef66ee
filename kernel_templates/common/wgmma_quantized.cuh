// The arithmetic of `int8` and `int8_fp8`, for Rounds.
#pragma once

#include "common/wgmma_values.cuh"

namespace tilewright::kernel {

static_assert(kOverlap, "a tile's first block must be known as such");

class QuantizedArithmetic {
 public:
  using Products = CodeProducts;
  using Weights = QuantizedWeights;

  DEVICE QuantizedArithmetic(Shared& shared, const QuantizedParameters& parameters, int warp)
      : shared_(shared), parameters_(parameters), warp_(warp), values_(values_in(shared)) {}

  DEVICE void open(const Tile& tile, RowState& state) {
    values_.open(state);
    strip_.open(parameters_.attention, tile, first_row_of_warp(tile, warp_));
    if constexpr (!kQInRegisters) share_queries();
  }

  DEVICE void release_queries() const {}

  DEVICE void issue_scores(Products& products, int stage) {
    key_scale_ = shared_.keys[stage].scales[lane_index() % 4];
    const auto queries = ByteDescriptor<kStagedColumns>::of(shared_.staging, warp_ / 4 * 4);
    const auto keys = ByteDescriptor<kHeadDim>::of(shared_.keys, stage);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kHeadDim / 32; ++step) {
      if constexpr (kQInRegisters) {
        wgmma_int8(products, strip_.queries[step], keys.bits(step), step > 0);
      } else {
        wgmma_int8(products, queries.bits(step), keys.bits(step), step > 0);
      }
    }
    wgmma_commit();
  }

  template <bool kIsFirstBlock>
  DEVICE void begin(Products& products, Weights& weights, Softmax& rows, const Tile& tile,
                    int block) {
    if (!kIsFirstBlock) await_early_steps(products);
    strip_.begin<kIsFirstBlock>(products, key_scale_, weights, rows, tile, block);
  }

  template <bool kIsFirstBlock>
  DEVICE void end(Products& products, Weights& weights, RowState& state, const Tile& tile,
                  int block) {
    strip_.end<kIsFirstBlock>(products, weights, state.softmax, parameters_.attention, tile,
                              first_row_of_warp(tile, warp_), block);
    if (!kIsFirstBlock) values_.fold(state, strip_);
  }

  DEVICE void settle(RowState& state) const { strip_.rescale(state.output); }

  DEVICE void issue_output(Output& output, const Weights& weights, int stage) {
    values_.issue(output, weights, stage);
  }

  DEVICE void close(RowState& state) const { values_.close(state); }

  DEVICE bool store(RowState& state, const Tile& tile) const {
    return QuantizedStrip::store(state, parameters_, tile, first_row_of_warp(tile, warp_),
                                 shared_address(shared_.staging[warp_]));
  }

 private:
  using Values = decltype(values_in(*static_cast<Shared*>(nullptr)));

  static constexpr int kStagedColumns = kStagingBytes / 16;

  // The group's staging becomes its matrix of queries. Named barriers up to 3 are the turns'.
  DEVICE void share_queries() const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kHeadDim / 8; ++i) {
      char* chunk = shared_.staging[warp_] + chunk_offset<kStagedColumns>(8 * (i % 2), i / 2);
      reinterpret_cast<u32*>(chunk)[lane_index()] = strip_.queries[i / 4][i % 4];
    }
    fence_async_proxy();
    asm volatile("bar.sync %0, 128;" ::"r"(4 + warp_ / 4) : "memory");
  }

  Shared& shared_;
  const QuantizedParameters& parameters_;
  const int warp_;
  QuantizedStrip strip_;
  Values values_;
  float key_scale_;
};

}  // namespace tilewright::kernel
