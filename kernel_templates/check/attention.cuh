// Attention as it is defined, in fp32: a warp takes one row, and one key at a time. It shares only
// the family's variants with the templates that it checks.
#include "attention/variants/variant.cuh"
#include "check/parameters.cuh"
#include "common/elements.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

using ActiveVariants = Variants<TW_VARIANTS>;

constexpr int kChannelsPerLane = 8;

struct Sequence {
  int index, first_token, queries, first_key, keys;
};

DEVICE Sequence sequence_of(const AttentionReferenceParameters& p, int token) {
  int index = 0;
  const auto start = [&](int i) { return p.cu_seqlens_q ? p.cu_seqlens_q[i] : i * p.seq_len; };
  while (start(index + 1) <= token) ++index;
  Sequence found{index, start(index), start(index + 1) - start(index), index * p.kv_len, p.kv_len};
  if (p.cu_seqlens_k) {
    found.first_key = p.cu_seqlens_k[index];
    found.keys = p.cu_seqlens_k[index + 1] - found.first_key;
  }
  if (p.kv_lens) found.keys = min(found.keys, p.kv_lens[index]);
  return found;
}

DEVICE i64 slot_of(const AttentionReferenceParameters& p, const Sequence& sequence, int key) {
  if (!p.block_table) return sequence.first_key + key;
  const i64 page = p.block_table[sequence.index * p.pages_per_sequence + key / p.page_size];
  return page * p.page_size + key % p.page_size;
}

DEVICE bool sees(const AttentionReferenceParameters& p, int sequence, int position, int key) {
  if (p.causal && key > position) return false;
  if (p.window > 0 && (key <= position - p.window || key >= position + p.window)) return false;
  return !p.key_mask || p.key_mask[sequence * p.kv_len + key] != 0;
}

DEVICE float bias_at(const AttentionReferenceParameters& p, RowIndex at, int key) {
  if (!p.mask.data) return 0;
  char* element = p.mask.at(at.batch, at.head, at.query, key);
  if (p.mask_type == Type::boolean) return *element != 0 ? 0 : minus_infinity();
  return load({element, p.mask_type}, 0);
}

enum class Block { hidden, partial, full };

DEVICE Block block_at(const AttentionReferenceParameters& p, RowIndex at, int key) {
  const int row = at.query / p.block_m, column = key / p.block_n;
  if (p.block_mask.data) {
    return *p.block_mask.at(at.batch, at.head, row, column) != 0 ? Block::partial : Block::hidden;
  }
  if (!p.partial_blocks.counts.data) return Block::partial;
  const auto is_in = [&](const BlockIndexes& list) {
    const auto read = [&](const Matrices& from, int i) {
      return *reinterpret_cast<const int*>(from.at(at.batch, at.head, row, i));
    };
    for (int i = 0; i < list.most && i < read(list.counts, 0); ++i) {
      if (read(list.indexes, i) == column) return true;
    }
    return false;
  };
  return is_in(p.full_blocks)      ? Block::full
         : is_in(p.partial_blocks) ? Block::partial
                                   : Block::hidden;
}

DEVICE float sum_over_warp(float value) {
  for (int apart = 16; apart > 0; apart /= 2) value += __shfl_xor_sync(~0U, value, apart);
  return value;
}

extern "C" __global__ void reference(const __grid_constant__ AttentionReferenceParameters p) {
  const int row = int(thread_index() / 32), lane = threadIdx.x % 32;
  const int token = row / p.heads, head = row % p.heads;
  if (token >= p.tokens) return;
  const Sequence sequence = sequence_of(p, token);
  const int query = token - sequence.first_token;
  const int position = p.top_left ? query : query + sequence.keys - sequence.queries;
  const int kv_head = head / (p.heads / p.kv_heads);
  const RowIndex at{sequence.index, head, query};
  const auto for_each_channel = [&](int channels, auto visit) {
#pragma unroll
    for (int i = 0; i < kChannelsPerLane; ++i) {
      if (32 * i + lane < channels) visit(i, 32 * i + lane);
    }
  };

  float q[kChannelsPerLane] = {}, sums[kChannelsPerLane] = {}, total = 0;
  for_each_channel(p.head_dim,
                   [&](int i, int channel) { q[i] = load(p.q, i64(row) * p.head_dim + channel); });
  const ActiveVariants::Row prepared = ActiveVariants::prepare(at, p.variants);
  float most = minus_infinity();
  Block block = Block::hidden;
#pragma unroll 1
  for (int key = 0; key < sequence.keys; ++key) {
    if (key % p.block_n == 0) block = block_at(p, at, key);
    if (block == Block::hidden || !sees(p, sequence.index, position, key)) continue;
    const Key<ActiveVariants::Column> whole{
        key, key, 0, ActiveVariants::prepare_column(at.batch, key, p.variants)};
    if (block == Block::partial && !ActiveVariants::is_visible(prepared, whole, p.variants))
      continue;
    const float bias = bias_at(p, at, key);
    if (bias == minus_infinity()) continue;
    const i64 kv_row = slot_of(p, sequence, key) * p.kv_heads + kv_head;
    float product = 0;
    for_each_channel(p.head_dim, [&](int i, int channel) {
      product += q[i] * load(p.k, kv_row * p.head_dim + channel);
    });
    const float score =
        ActiveVariants::score({sum_over_warp(product), p.scale}, prepared, whole, p.variants) +
        bias;
    if (score == minus_infinity()) continue;
    const float fade = __expf(most - fmaxf(most, score));
    most = fmaxf(most, score);
    const float weight = __expf(score - most);
    total = total * fade + weight;
    for_each_channel(p.head_dim_v, [&](int i, int channel) {
      sums[i] = sums[i] * fade + weight * load(p.v, kv_row * p.head_dim_v + channel);
    });
  }

  const RowResult result = ActiveVariants::finish_row(
      {total == 0 ? 0 : 1 / total, most + __logf(total)}, at, p.variants);
  for_each_channel(p.head_dim_v, [&](int i, int channel) {
    store(p.out, i64(row) * p.head_dim_v + channel, sums[i] * result.factor);
  });
  if (p.lse && lane == 0) {
    p.lse[p.cu_seqlens_q ? head * p.tokens + token
                         : (sequence.index * p.heads + head) * p.seq_len + query] = result.lse;
  }
}

}  // namespace tilewright::kernel
