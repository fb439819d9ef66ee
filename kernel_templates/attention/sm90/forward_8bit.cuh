// The template `hopper_8bit`, for the classes `int8` and `int8_fp8`: forward.cuh with Q·K in INT8
// and a lazy softmax, after the launches of quant/.
#include "attention/quant/quantize.cuh"
#include "attention/sm90/gemm_pv_8bit.cuh"
#include "attention/sm90/kernel.cuh"

namespace tilewright::kernel {

static_assert(kOverlap, "a tile's first block must be known as such");

class QuantizedMath {
 public:
  using RawScores = IntegerScores;
  using Weights = QuantizedWeights;

  DEVICE QuantizedMath(SharedStorage& shared, const QuantizedParameters& parameters, int warp)
      : shared_(shared), parameters_(parameters), warp_(warp), values_(values_in(shared)) {}

  DEVICE void open(const WorkTile& tile, RowState& state) {
    values_.open(state);
    softmax_.open(parameters_, tile, first_row_of_warp(tile, warp_));
    if constexpr (!kQInRegisters) share_queries();
  }

  // A load sets four registers, where a move would set one.
  DEVICE void preset(IntegerScores& products) const {
#pragma unroll
    for (int i = 0; i < kTileN / 2; i += 4) {
      const auto [x, y, z, w] = load_shared_chunk(shared_address(shared_.origins + i));
      products[i] = x, products[i + 1] = y, products[i + 2] = z, products[i + 3] = w;
    }
    fence_operand(products);
  }

  DEVICE void release_queries() const {}

  DEVICE void issue_qk(IntegerScores& products, int stage) {
    key_scale_ = shared_.keys[stage].scales[lane_index() % 4];
    const auto queries = ByteDescriptor<kStagedColumns>::of(shared_.staging, warp_ / 4 * 4);
    const auto keys = ByteDescriptor<kHeadDim>::of(shared_.keys, stage);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kHeadDim / 32; ++step) {
      if constexpr (kQInRegisters) {
        wgmma_int8(products, softmax_.queries[step], keys.bits(step));
      } else {
        wgmma_int8(products, queries.bits(step), keys.bits(step));
      }
    }
    wgmma_commit();
  }

  template <bool kIsFirstBlock>
  DEVICE void begin(IntegerScores& products, Weights& weights, Softmax& rows, const WorkTile& tile,
                    int position) {
    if (!kIsFirstBlock) await_early_steps(products);
    softmax_.begin<kIsFirstBlock>(products, key_scale_, weights, rows, tile, position);
  }

  template <bool kIsFirstBlock>
  DEVICE void end(IntegerScores& products, Weights& weights, RowState& state, const WorkTile& tile,
                  int position) {
    softmax_.end<kIsFirstBlock>(products, weights, state.softmax, parameters_.attention, tile,
                                first_row_of_warp(tile, warp_), position);
    if (!kIsFirstBlock) values_.fold(state, softmax_);
  }

  DEVICE void rescale_output(RowState& state) const { softmax_.rescale(state.output); }

  DEVICE void issue_pv(Output& output, const Weights& weights, int stage) {
    values_.issue(output, weights, stage);
  }

  DEVICE void close(RowState& state) const { values_.close(state); }

  DEVICE bool store(RowState& state, const WorkTile& tile) const {
    return store_quantized_rows(state, parameters_, tile, first_row_of_warp(tile, warp_),
                                shared_address(shared_.staging[warp_]));
  }

 private:
  using Values = decltype(values_in(*static_cast<SharedStorage*>(nullptr)));

  static constexpr int kStagedColumns = kStagingBytes / 16;

  // The warpgroup's staging becomes its matrix of queries. Named barriers up to 3 are the
  // ping-pong's.
  DEVICE void share_queries() const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kHeadDim / 8; ++i) {
      char* chunk = shared_.staging[warp_] + chunk_offset<kStagedColumns>(8 * (i % 2), i / 2);
      reinterpret_cast<u32*>(chunk)[lane_index()] = softmax_.queries[i / 4][i % 4];
    }
    fence_async_proxy();
    named_barrier_sync<128>(4 + warp_ / 4);
  }

  SharedStorage& shared_;
  const QuantizedParameters& parameters_;
  const int warp_;
  QuantizedSoftmax softmax_;
  Values values_;
  float key_scale_;
};

extern "C" __global__ __launch_bounds__(kThreads, kCtasPerSm) void attention(
    const __grid_constant__ QuantizedParameters parameters) {
  warp_specialized_kernel<SharedStorage, QuantizedMath>(parameters);
}

}  // namespace tilewright::kernel
