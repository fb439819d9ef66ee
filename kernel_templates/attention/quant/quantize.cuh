// The last launch before an 8-bit kernel writes KV blocks in 8 bits. It reads strided inputs as
// they are, and follows these:
//
//   seen_keys.cuh    under a mask, which keys count
//   statistics.cuh   their channels' means and ranges, and the queries' sizes
//   smoothing.cuh    what to take off each channel, and to scale it by
#pragma once

#include "attention/quant/seen_keys.cuh"
#include "attention/quant/smoothing.cuh"

namespace tilewright::kernel {

// A thread takes two channels of sixteen keys, and turns them on their side.
class ValueColumns {
 public:
  DEVICE void load(const KeyHead& head, const Rows& values, int first_key) {
    if (chunk() >= kTileN / 16) return;
#pragma unroll
    for (int byte = 0; byte < 16; ++byte) {
      const int key = first_key + 16 * chunk() + ValueBlock::key_at(byte);
      if (!head.attends(key)) continue;
      pairs_[byte] = reinterpret_cast<const u32*>(head.row(values, key))[pair()];
    }
  }

  DEVICE void quantize(ValueBlock& to, const ValueScale* scales) const {
    if (chunk() >= kTileN / 16) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const ValueScale channel = scales[2 * pair() + i];
      const float inverse = 1 / channel.scale;
      const auto scaled = [&](int byte) {
        return (widen<kElement>(u16(pairs_[byte] >> 16 * i)) - channel.mean) * inverse;
      };
      const auto word = [&](int byte) {
        return to_fp8(scaled(byte), scaled(byte + 1), scaled(byte + 2), scaled(byte + 3));
      };
      *reinterpret_cast<uint4*>(to.bytes + chunk_offset<kTileN>(2 * pair() + i, chunk())) = {
          word(0), word(4), word(8), word(12)};
    }
  }

 private:
  static DEVICE int chunk() { return threadIdx.x / (kHeadDim / 2); }
  static DEVICE int pair() { return threadIdx.x % (kHeadDim / 2); }

  u32 pairs_[16] = {};  // a hidden key weighs 0, so any finite value will do for it
};

// Four threads hold each key of the block.
DEVICE void quantize_keys(KeyBlock& to, RowQuarter& key) {
  constexpr int kWarps = kTileN / 8;
  __shared__ float largest_of_warps[kWarps][4];
  key.hadamard();
  const int sharer = lane_index() / 8;
  float largest = key.largest<8>();
  if (lane_index() % 8 == 0) largest_of_warps[threadIdx.x / 32][sharer] = largest;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    largest = max_or_nan(largest, largest_of_warps[warp][sharer]);
  }

  const float scale = scale_for(largest, 127), inverse = 1 / scale;
  if (threadIdx.x < 32 && lane_index() % 8 == 0) to.scales[sharer] = scale;
#pragma unroll
  for (int chunk = 0; chunk < kHeadDim / 16; ++chunk) {
    char* bytes = to.bytes + chunk_offset<kHeadDim>(threadIdx.x / 4, chunk);
    reinterpret_cast<u32*>(bytes)[threadIdx.x % 4] = key.to_int8(chunk, inverse);
  }
}

constexpr int kQuantizingThreads = QuantizedParameters::kThreadsPerKey * kTileN;
// They hide each other's loads. A fourth would leave too few registers for the values.
constexpr int kQuantizersPerSm = min(1024 / kQuantizingThreads, kFp8 ? 3 : 8);

// A CTA for each KV block.
extern "C" __global__ __launch_bounds__(kQuantizingThreads, kQuantizersPerSm) void quantize(
    const __grid_constant__ QuantizedParameters parameters) {
  const AttentionParameters& p = parameters.attention;
  let_later_kernels_start();
  wait_for_earlier_kernels();
  int index = parameters.blocks.quotient(blockIdx.x),
      block = parameters.blocks.remainder(blockIdx.x);
  if constexpr (kPacked) {
    const int batch = sequence_of_row_tile(p.cu_seqlens_k, p.batch, block, 1, kTileN);
    index += batch * parameters.kv_heads.value;
    block -= first_row_tile(batch, p.cu_seqlens_k[batch], 1, kTileN);
  }
  const KeyHead head(parameters, index);
  const int my_key = block * kTileN + threadIdx.x / 4;
  const bool is_attended = head.attends(my_key);
  const RowQuarter::Chunks loaded = RowQuarter::load(head.row(p.k, my_key), is_attended);
  if constexpr (kFp8) {
    ValueColumns values;
    values.load(head, p.v, block * kTileN);
    values.quantize(reinterpret_cast<ValueBlock*>(parameters.values)[blockIdx.x],
                    parameters.scales + i64(index) * kHeadDim);
  }
  RowQuarter key(loaded);
  if (is_attended) {
    const Smoothing& smoothing = Smoothing::of(parameters, index);
    key.for_each(smoothing.key_means, [](float& value, float mean) { value -= mean; });
    key.scale(smoothing.key_factors);
  }
  quantize_keys(reinterpret_cast<KeyBlock*>(parameters.keys)[blockIdx.x], key);
}

}  // namespace tilewright::kernel
