// Pools queries, keys and values. Padding is left out.
//
// A mean hides a lone key that draws much weight, such as a sink. So each group of keys is also
// represented by the one that lies farthest from its mean.
#pragma once

#include "attention/density/parameters.cuh"
#include "attention/family/config.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

constexpr int kPoolTokens = DensityParameters::kPoolTokens;
constexpr int kPooledRowBytes = 2 * kHeadDimQk;
static_assert(DensityParameters::kGroup == 32 && kHeadDimV == kHeadDimQk && kHeadDimQk <= 128);

DEVICE uint4 narrow_chunk(const float (&values)[8], float factor) {
  const auto pair = [&](int i) {
    return narrow<kElement>(values[i] * factor, values[i + 1] * factor);
  };
  return {pair(0), pair(2), pair(4), pair(6)};
}

// A group of tokens in a warp's registers. Each kLanes lanes hold a row, a chunk each.
class TokenGroup {
 public:
  // `present` has a bit for each token.
  DEVICE TokenGroup(const char* first, i64 stride, u32 present) : present_(present) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      chunks_[i] = {};
      if (has_chunk() && is_present(i))
        chunks_[i] = reinterpret_cast<const uint4*>(first + row(i) * stride)[chunk()];
    }
#pragma unroll
    for (const uint4 each : chunks_) {
      float values[8];
      widen<kElement>(each, values);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] = fmaf(values[i], 1.0F / kPoolTokens, sums[i]);
    }
#pragma unroll
    for (int apart = kLanes; apart < 32; apart *= 2) {
#pragma unroll
      for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, apart);
    }
  }

  static DEVICE int chunk() { return lane_index() % kLanes; }
  static DEVICE bool has_chunk() { return chunk() < kHeadDimQk / 8; }

  // What turns the sums of so many tokens into their mean.
  static DEVICE float mean_factor(int count) { return float(kPoolTokens) / max(count, 1); }

  DEVICE void store_mean(char* to) const {
    if (lane_index() < kHeadDimQk / 8)
      reinterpret_cast<uint4*>(to)[chunk()] = narrow_chunk(sums, mean_factor(__popc(present_)));
  }

  DEVICE void store_farthest(char* to) const {
    const float factor = mean_factor(__popc(present_));
    uint4 farthest = {};
    float most = -1;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      float values[8], distance = 0;
      u32 words[4] = {chunks_[i].x, chunks_[i].y, chunks_[i].z, chunks_[i].w};
      fence_operand(words);  // else the floats of the sums are kept for this, and spill
      widen<kElement>(uint4{words[0], words[1], words[2], words[3]}, values);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const float apart = fmaf(sums[j], -factor, values[j]);
        distance = fmaf(apart, apart, distance);
      }
      distance = sum_over_lanes<kLanes>(distance);
      if (is_present(i) && distance > most) most = distance, farthest = chunks_[i];
    }
    float all = most;
#pragma unroll
    for (int apart = kLanes; apart < 32; apart *= 2)
      all = fmaxf(all, __shfl_xor_sync(kWholeWarp, all, apart));
    const int first_lane = __ffs(__ballot_sync(kWholeWarp, most == all)) - 1;
    if (has_chunk() && lane_index() / kLanes == first_lane / kLanes)
      reinterpret_cast<uint4*>(to)[chunk()] = farthest;
  }

  float sums[8] = {};  // over kPoolTokens, so that a block's cannot overflow

 private:
  static constexpr int kLanes = kHeadDimQk > 64 ? 16 : 8;

  static DEVICE int row(int i) { return i * (32 / kLanes) + lane_index() / kLanes; }
  DEVICE bool is_present(int i) const { return (present_ >> row(i) & 1) != 0; }

  const u32 present_;
  uint4 chunks_[kLanes];
};

// Joins the warps' groups into blocks. The whole CTA calls this, and a block's first warp gets its
// count of keys. `to` is that block's row, or null past the last.
DEVICE int store_block_mean(const TokenGroup& group, int count, char* to) {
  constexpr int kWarps = kPoolTokens / 32, kBlockWarps = kBlockN / 32;
  __shared__ float sums[kWarps][8][kHeadDimQk / 8];
  __shared__ int counts[kWarps];
  const int warp = threadIdx.x / 32;
  const bool writes = lane_index() < kHeadDimQk / 8;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (writes) sums[warp][i][lane_index()] = group.sums[i];
  }
  if (lane_index() == 0) counts[warp] = count;
  __syncthreads();
  if (warp % kBlockWarps != 0 || !writes || to == nullptr) return 0;
  float totals[8] = {};
  int keys = 0;
#pragma unroll
  for (int other = 0; other < kBlockWarps; ++other) {
    keys += counts[warp + other];
#pragma unroll
    for (int i = 0; i < 8; ++i) totals[i] += sums[warp + other][i][lane_index()];
  }
  reinterpret_cast<uint4*>(to)[lane_index()] = narrow_chunk(totals, TokenGroup::mean_factor(keys));
  return keys;
}

// Where a warp's group is. Heads go fastest, as they mostly do in memory.
struct GroupPlace {
  int batch, head, first_token;
  i64 batch_head;

  DEVICE GroupPlace(u32 cta, int heads, int tokens) {
    const u32 runs = ceil_div(tokens, kPoolTokens), run = cta / heads;
    batch = run / runs, head = cta % heads;
    first_token = run % runs * kPoolTokens + threadIdx.x / 32 * 32;
    batch_head = i64(batch) * heads + head;
  }

  DEVICE TokenGroup load(const Rows& tensor, u32 present) const {
    return {tensor.at(batch, first_token, head), tensor.token_stride, present};
  }
};

DEVICE void pool_queries(const DensityParameters& d, u32 cta) {
  const AttentionParameters& p = d.attention;
  const GroupPlace at(cta, d.heads, p.seq_len);
  const u32 present = __ballot_sync(kWholeWarp, at.first_token + lane_index() < p.seq_len);
  if (present == 0) return;
  at.load(p.q, present)
      .store_mean(d.queries +
                  (at.batch_head * d.query_groups + at.first_token / 32) * kPooledRowBytes);
}

DEVICE void pool_keys(const DensityParameters& d, u32 cta) {
  const AttentionParameters& p = d.attention;
  const GroupPlace at(cta, d.kv_heads, p.kv_len);
  const int key = at.first_token + lane_index();
  const u32 present = __ballot_sync(
      kWholeWarp,
      key < p.kv_len && (!kKeyMask || p.key_mask.bytes[at.batch * p.key_mask.stride + key] != 0));
  const int count = __popc(present);
  const i64 pair = at.batch_head * d.groups.count + at.first_token / 32 * 2;
  const TokenGroup keys = at.load(p.k, present);
  keys.store_mean(d.groups.keys + pair * kPooledRowBytes);
  keys.store_farthest(d.groups.keys + (pair + 1) * kPooledRowBytes);
  if (lane_index() < 2)
    d.groups.biases[pair + lane_index()] = __log2f(lane_index() == 0 ? count : min(count, 1));

  const i64 block = at.batch_head * d.blocks.count + at.first_token / kBlockN;
  const auto row_of = [&](char* rows) {
    return at.first_token < p.kv_len ? rows + block * kPooledRowBytes : nullptr;
  };
  store_block_mean(keys, count, row_of(d.blocks.keys));
  const int block_keys = store_block_mean(at.load(p.v, present), count, row_of(d.blocks.values));
  if (key % kBlockN == 0 && key < p.kv_len) d.blocks.biases[block] = __log2f(block_keys);
}

// The keys' CTAs take longer, and come first.
extern "C" __global__ __launch_bounds__(kPoolTokens, 4) void pool_tokens(
    const __grid_constant__ DensityParameters d) {
  const AttentionParameters& p = d.attention;
  const u32 for_keys = p.batch * d.kv_heads * ceil_div(p.kv_len, kPoolTokens);
  let_later_kernels_start();
  wait_for_earlier_kernels();
  blockIdx.x < for_keys ? pool_keys(d, blockIdx.x) : pool_queries(d, blockIdx.x - for_keys);
}

}  // namespace tilewright::kernel
