// The two launches before an 8-bit attention kernel. The first surveys each head's channels; the
// second removes their means and writes blocks of codes. Both read strided inputs as they are.
//
// A row's softmax does not change when one vector is taken from every key, and its output moves by
// a vector that is taken from every value.
#pragma once

#include "common/eight_bit.cuh"

namespace tilewright::kernel {

// One head's keys and values. Those that no query sees are never read: they may hold anything.
struct KeyHead {
  const char *keys, *values;
  const u8* mask;
  int end;

  DEVICE KeyHead(const QuantizedParameters& parameters, int index) {
    const AttentionParameters& p = parameters.attention;
    const int batch = parameters.kv_heads.quotient(index);
    keys = p.k.at(batch, 0, parameters.kv_heads.remainder(index));
    values = p.v.at(batch, 0, parameters.kv_heads.remainder(index));
    mask = p.key_mask.bytes + batch * p.key_mask.stride;
    end = kTopLeft ? lesser(p.kv_len, p.seq_len) : p.kv_len;
  }

  DEVICE bool attends(int key) const { return key < end && (!kKeyMask || mask[key] != 0); }
};

DEVICE ChannelSurvey empty_survey() { return {0, 0, -minus_infinity(), minus_infinity()}; }

DEVICE void merge(ChannelSurvey& into, const ChannelSurvey& other) {
  into = {into.key_sum + other.key_sum, into.value_sum + other.value_sum,
          fminf(into.least_value, other.least_value), fmaxf(into.most_value, other.most_value)};
}

// A block takes one part of a head's keys, and a thread eight channels of every few of them.
extern "C" __global__ __launch_bounds__(QuantizedParameters::kSurveyThreads) void survey_channels(
    const __grid_constant__ QuantizedParameters parameters) {
  constexpr int kThreadsARow = kHeadDim / 8;
  constexpr int kRowsAtOnce = QuantizedParameters::kSurveyThreads / kThreadsARow;
  __shared__ ChannelSurvey surveys[kRowsAtOnce][kHeadDim];
  __shared__ int counts[kRowsAtOnce];
  let_later_kernels_start();
  wait_for_earlier_kernels();

  const AttentionParameters& p = parameters.attention;
  const KeyHead head(parameters, parameters.parts.quotient(blockIdx.x));
  const int row = threadIdx.x / kThreadsARow, chunk = threadIdx.x % kThreadsARow;
  const int begin = parameters.parts.remainder(blockIdx.x) * parameters.keys_a_part;
  const int end = lesser(begin + parameters.keys_a_part, head.end);
  const float share = 1.0F / p.kv_len;
  ChannelSurvey mine[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) mine[i] = empty_survey();
  int count = 0;
#pragma unroll 4
  for (int key = begin + row; key < end; key += kRowsAtOnce) {
    if (kKeyMask && head.mask[key] == 0) continue;
    float keys[8], values[8] = {};
    widen(reinterpret_cast<const uint4*>(head.keys + key * p.k.token_stride)[chunk], keys);
    if constexpr (kFp8) {
      widen(reinterpret_cast<const uint4*>(head.values + key * p.v.token_stride)[chunk], values);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      merge(mine[i], {keys[i] * share, values[i] * share, values[i], values[i]});
    }
    ++count;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) surveys[row][8 * chunk + i] = mine[i];
  if (chunk == 0) counts[row] = count;
  __syncthreads();

  if (threadIdx.x >= kHeadDim) return;
  ChannelSurvey total = empty_survey();
  count = 0;
#pragma unroll
  for (int i = 0; i < kRowsAtOnce; ++i) merge(total, surveys[i][threadIdx.x]), count += counts[i];
  parameters.surveys[i64(blockIdx.x) * kHeadDim + threadIdx.x] = total;
  if (threadIdx.x == 0) parameters.attended[blockIdx.x] = count * share;
}

struct ChannelShifts {
  float key_means[kHeadDim];
  ValueScale value_scales[kHeadDim];

  // Every block of a head adds the parts in the same order, and so finds the same bits.
  DEVICE void find(const QuantizedParameters& parameters, int head, int channel) {
    ChannelSurvey total = empty_survey();
    float attended = 0;
#pragma unroll 4
    for (int part = 0; part < parameters.parts.value; ++part) {
      const i64 index = i64(head) * parameters.parts.value + part;
      merge(total, parameters.surveys[index * kHeadDim + channel]);
      attended += parameters.attended[index];
    }
    const float inverse = attended == 0 ? 0 : 1 / attended;
    key_means[channel] = total.key_sum * inverse;
    // A mean that is small beside the range is not worth removing, and may come from one outlier:
    // it would then move every other value away from 0, where FP8 is finest.
    float mean = total.value_sum * inverse;
    if (32 * fabsf(mean) < total.most_value - total.least_value) mean = 0;
    const float reach = fmaxf(total.most_value - mean, mean - total.least_value);
    value_scales[channel] = {scale_for(reach, kLargestFp8), mean};
  }
};

// A thread takes two channels of sixteen keys, and turns them on their side.
DEVICE void quantize_values(ValueBlock& to, const ChannelShifts& shifts, const KeyHead& head,
                            i64 token_stride, int first_key) {
  const int chunk = threadIdx.x / (kHeadDim / 2), pair = threadIdx.x % (kHeadDim / 2);
  if (chunk >= kKeys / 16) return;
  u32 pairs[16] = {};
  bool is_attended[16];
#pragma unroll
  for (int byte = 0; byte < 16; ++byte) {
    const int key = first_key + 16 * chunk + ValueBlock::key_at(byte);
    is_attended[byte] = head.attends(key);
    const u32* row = reinterpret_cast<const u32*>(head.values + key * token_stride);
    if (is_attended[byte]) pairs[byte] = row[pair];
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const ValueScale channel = shifts.value_scales[2 * pair + i];
    const float inverse = 1 / channel.scale;
    const auto scaled = [&](int byte) {
      return is_attended[byte] ? (widen(u16(pairs[byte] >> 16 * i)) - channel.mean) * inverse : 0;
    };
    const auto word = [&](int byte) {
      return to_fp8(scaled(byte), scaled(byte + 1), scaled(byte + 2), scaled(byte + 3));
    };
    *reinterpret_cast<uint4*>(to.codes + chunk_offset<kHeadDim>(2 * pair + i, chunk)) = {
        word(0), word(4), word(8), word(12)};
  }
}

constexpr int kQuantizingThreads = QuantizedParameters::kThreadsAKey * kKeys;

// A block of threads for each block of keys. Several on an SM hide each other's loads.
extern "C" __global__ __launch_bounds__(
    kQuantizingThreads,
    1024 /
        kQuantizingThreads) void quantize(const __grid_constant__ QuantizedParameters parameters) {
  constexpr int kWarps = kKeys / 8;
  __shared__ ChannelShifts shifts;
  __shared__ float largest_of_warps[kWarps][4];
  let_later_kernels_start();
  wait_for_earlier_kernels();

  const AttentionParameters& p = parameters.attention;
  const int head_index = parameters.blocks.quotient(blockIdx.x);
  const KeyHead head(parameters, head_index);
  const int first_key = parameters.blocks.remainder(blockIdx.x) * kKeys, row = threadIdx.x / 4;
  const bool is_attended = head.attends(first_key + row);
  RowQuarter key;
  key.load(head.keys + (first_key + row) * p.k.token_stride, is_attended);
  if (threadIdx.x < kHeadDim) {
    shifts.find(parameters, head_index, threadIdx.x);
    if (kFp8 && first_key == 0) {
      parameters.scales[i64(head_index) * kHeadDim + threadIdx.x] =
          shifts.value_scales[threadIdx.x];
    }
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < RowQuarter::kSize; ++i) {
    if (is_attended) key.values[i] -= shifts.key_means[RowQuarter::channel_of(i)];
  }
  key.rotate();
  const int sharer = lane_index() / 8;
  float largest = key.largest<8>();
  if (lane_index() % 8 == 0) largest_of_warps[threadIdx.x / 32][sharer] = largest;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    largest = max_or_nan(largest, largest_of_warps[warp][sharer]);
  }

  KeyBlock& to = reinterpret_cast<KeyBlock*>(parameters.keys)[blockIdx.x];
  const float scale = scale_for(largest, 127), inverse = 1 / scale;
  if (threadIdx.x < 32 && lane_index() % 8 == 0) to.scales[sharer] = scale;
#pragma unroll
  for (int chunk = 0; chunk < kHeadDim / 16; ++chunk) {
    reinterpret_cast<u32*>(to.codes + chunk_offset<kKeys>(row, chunk))[threadIdx.x % 4] =
        key.codes(chunk, inverse);
  }
  if constexpr (kFp8) {
    quantize_values(reinterpret_cast<ValueBlock*>(parameters.values)[blockIdx.x], shifts, head,
                    p.v.token_stride, first_key);
  }
}

}  // namespace tilewright::kernel
