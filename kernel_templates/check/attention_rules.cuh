// Which keys a query sees, and its scores, as they are defined. The plain kernels share only the
// family's variants and dropout's draws with the templates that they check.
#pragma once

#include "attention/variants/variant.cuh"
#include "check/elements.cuh"
#include "check/parameters.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

using ActiveVariants = Variants<TW_VARIANTS>;

constexpr int kChannelsPerLane = TW_CHANNELS_PER_LANE;

struct Sequence {
  int index, first_token, queries, first_key, keys;
};

DEVICE Sequence sequence_at(const AttentionReferenceParameters& p, int index) {
  const auto start = [&](int i) { return p.cu_seqlens_q ? p.cu_seqlens_q[i] : i * p.seq_len; };
  Sequence found{index, start(index), start(index + 1) - start(index), index * p.kv_len, p.kv_len};
  if (p.cu_seqlens_k) {
    found.first_key = p.cu_seqlens_k[index];
    found.keys = p.cu_seqlens_k[index + 1] - found.first_key;
  }
  if (p.kv_lens) found.keys = min(found.keys, p.kv_lens[index]);
  return found;
}

// The sequence that holds a token, by its starts or else by its length.
DEVICE int sequence_holding(const int* starts, int length, int token) {
  if (!starts) return token / length;
  int index = 0;
  while (starts[index + 1] <= token) ++index;
  return index;
}

DEVICE i64 lse_index(const AttentionReferenceParameters& p, const Sequence& sequence, RowIndex at) {
  return p.cu_seqlens_q ? i64(at.head) * p.tokens + sequence.first_token + at.query
                        : (i64(at.batch) * p.heads + at.head) * p.seq_len + at.query;
}

DEVICE i64 slot_of(const AttentionReferenceParameters& p, const Sequence& sequence, int key) {
  if (!p.block_table) return sequence.first_key + key;
  const i64 page = p.block_table[sequence.index * p.pages_per_sequence + key / p.page_size];
  return page * p.page_size + key % p.page_size;
}

DEVICE bool sees(const AttentionReferenceParameters& p, const Sequence& sequence, int query,
                 int key) {
  const int position = p.top_left ? query : query + sequence.keys - sequence.queries;
  if (p.causal && key > position) return false;
  if (p.window > 0 && (key <= position - p.window || key >= position + p.window)) return false;
  return !p.key_mask || p.key_mask[sequence.index * p.kv_len + key] != 0;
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

// A row of a contiguous tensor, spread over a warp.
struct Channels {
  float held[kChannelsPerLane] = {};

  Channels() = default;
  DEVICE Channels(Elements from, i64 row, int width, int stride = 0) {
    const i64 start = row * (stride > 0 ? stride : width);
    for_each(width, [&](int i, int channel) { held[i] = load_any(from, start + channel); });
  }

  DEVICE float dot(const Channels& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kChannelsPerLane; ++i) sum += held[i] * other.held[i];
    return sum_over_lanes(sum);
  }

  DEVICE void add(float weight, const Channels& other, float fade = 1) {
#pragma unroll
    for (int i = 0; i < kChannelsPerLane; ++i) held[i] = held[i] * fade + weight * other.held[i];
  }

  DEVICE void write(Elements to, i64 row, int width, float factor) const {
    for_each(width,
             [&](int i, int channel) { store(to, row * width + channel, held[i] * factor); });
  }

  template <class Visit>
  static DEVICE void for_each(int width, Visit visit) {
#pragma unroll
    for (int i = 0; i < kChannelsPerLane; ++i) {
      if (32 * i + lane_index() < width) visit(i, 32 * i + lane_index());
    }
  }
};

// One query and one key.
class Pair {
 public:
  // `block` is the one that they lie in.
  DEVICE Pair(const AttentionReferenceParameters& p, const Sequence& sequence, RowIndex at, int key,
              Block block)
      : p_(p),
        at_(at),
        row_(ActiveVariants::prepare(at, p.variants)),
        key_{key, key, 0, ActiveVariants::prepare_column(at.batch, key, p.variants)} {
    const bool is_seen =
        block != Block::hidden && sees(p, sequence, at.query, key) &&
        (block == Block::full || ActiveVariants::is_visible(row_, key_, p.variants));
    bias_ = is_seen ? bias_at(p, at, key) : minus_infinity();
  }

  DEVICE bool is_hidden() const { return bias_ == minus_infinity(); }
  DEVICE float score(float product) const {
    return ActiveVariants::score({product, p_.scale}, row_, key_, p_.variants) + bias_;
  }
  template <class Variants = ActiveVariants>
  DEVICE float slope(float product) const {
    return Variants::slope({product, p_.scale}, row_, key_, p_.variants);
  }

  // What dropout multiplies its weight by.
  DEVICE float dropout() const {
    const Dropout& dropout = p_.dropout;
    return !dropout.seed ? 1 : dropout.keeps(dropout.row_bits(at_), key_) ? dropout.factor : 0;
  }

 private:
  const AttentionReferenceParameters& p_;
  RowIndex at_;
  ActiveVariants::Row row_;
  Key<ActiveVariants::Column> key_;
  float bias_;
};

}  // namespace tilewright::kernel
