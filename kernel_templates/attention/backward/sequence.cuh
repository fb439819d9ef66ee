// Where a sequence's queries and keys lie, and which see which.
#pragma once

#include "attention/backward/config.cuh"

namespace tilewright::kernel {

struct Sequence {
  int batch;
  int first_token, tokens;   // the first is 0 unless the batch is packed
  int first_key, key_slots;  // likewise
  int first_block;           // of its queries, among a head's slabs
  Mask<kCausal, kWindowed> mask;

  Sequence() = default;
  DEVICE Sequence(const BackwardParameters& b, int index) : batch(index) {
    const AttentionParameters& p = b.attention;
    first_token = first_key = first_block = 0;
    tokens = p.seq_len, key_slots = p.kv_len;
    if constexpr (kPacked) {
      first_token = p.cu_seqlens_q[batch], tokens = p.cu_seqlens_q[batch + 1] - first_token;
      first_key = p.cu_seqlens_k[batch], key_slots = p.cu_seqlens_k[batch + 1] - first_key;
      first_block = first_row_tile(batch, first_token, 1, kTileM);
    }
    const int keys = kKvLens ? min(key_slots, p.kv_lens[batch]) : key_slots;
    mask = {{0, kListed ? min(keys, p.lists.keys) : keys}, kTopLeft ? 0 : keys - tokens, p.window};
  }

  // Only after span_keys() has ended.
  DEVICE void trim_padding(const BackwardParameters& b) {
    if constexpr (kKeyMask) mask.keys = overlap(mask.keys, b.key_spans[batch]);
  }

  DEVICE Span queries_of(int block) const {
    return {block * kTileM, min((block + 1) * kTileM, tokens)};
  }

  DEVICE int slab(const BackwardParameters& b, int head, int block) const {
    return ((kPacked ? 0 : batch) * b.heads.value + head) * b.query_blocks.value + first_block +
           block;
  }

  DEVICE RowIndex index_of(int head, int query) const {
    return {batch, head, min(query, tokens - 1)};
  }

  DEVICE bool is_attended(const BackwardParameters& b, int key) const {
    const KeyMaskParameters& padding = b.attention.key_mask;
    return !kKeyMask || (key < padding.keys && padding.bytes[batch * padding.stride + key] != 0);
  }
};

// From a slab's number to its rows. A packed batch has some slabs without any.
struct Slab {
  Sequence sequence;
  int head;
  Span queries;

  DEVICE Slab(const BackwardParameters& b, int number) {
    const AttentionParameters& p = b.attention;
    const int batch_head = b.query_blocks.quotient(number),
              block = b.query_blocks.remainder(number);
    head = b.heads.remainder(batch_head);
    sequence = {b, kPacked ? sequence_of_row_tile(p.cu_seqlens_q, p.batch, block, 1, kTileM)
                           : b.heads.quotient(batch_head)};
    queries = sequence.queries_of(block - sequence.first_block);
    if (queries.begin < 0) queries = {0, 0};
  }

  DEVICE char* address(const Rows& tensor, int query) const {
    return tensor.at(sequence.batch, sequence.first_token + query, head);
  }
};

// An item's keys. A packed batch has some tiles without any.
struct KeyTile {
  Sequence sequence;
  int kv_head;
  int index;  // among its sequence's
  int partial, part;
  bool ascends;

  KeyTile() = default;
  DEVICE KeyTile(const BackwardParameters& b, const Item& item)
      : kv_head(b.kv_heads.remainder(item.batch_head)),
        index(item.key_tile),
        partial(item.partial),
        part(item.part),
        ascends(kCausal && item.ascends) {
    const AttentionParameters& p = b.attention;
    sequence = {b, kPacked ? sequence_of_row_tile(p.cu_seqlens_k, p.batch, index, 1, kTileN)
                           : b.kv_heads.quotient(item.batch_head)};
    sequence.trim_padding(b);
    if constexpr (kPacked) {
      index -= first_row_tile(sequence.batch, sequence.first_key, 1, kTileN);
      if (index < 0) index = sequence.key_slots = sequence.mask.keys.end = 0;
    }
  }

  DEVICE int first_key() const { return index * kTileN; }
  DEVICE Span keys() const { return {first_key(), first_key() + kTileN}; }

  // Counted from its first key. Other slots may hold anything.
  DEVICE Span readable() const {
    const auto& mask = sequence.mask;
    return {mask.seen_by(0).begin - first_key(),
            mask.seen_by(sequence.tokens - 1).end - first_key()};
  }

  DEVICE char* address(const Rows& tensor, int row) const {
    return tensor.at(sequence.batch, sequence.first_key + first_key() + row, kv_head);
  }
};

}  // namespace tilewright::kernel
