// From a tile's number to its sequence, rows and keys.
//
// Rows are packed: row r is head r % kPack of token r / kPack, so heads that share their keys share
// a tile.
#pragma once

#include "attention/parameters.cuh"
#include "common/ptx.cuh"

namespace tilewright::kernel {

constexpr u32 kPageKeys = greater(kPageSize, 1);

// If not, a block can find its tile before earlier kernels have ended.
constexpr bool kTileReadsMemory = kPacked || kKvLens || kKeyMask;

constexpr bool kSpansBeginLate = kWindowed || kKeyMask;

// Caches and packed batches have slots that hold no key of the sequence: unused, freed or
// another's.
constexpr bool kHasStraySlots = kKvLens || kPacked;

struct Tile {
  // As `unmasked.end`, it puts every block at an edge, so no fast path needs another register.
  static constexpr int kRedone = -0x7fffffff;

  int batch, first_head, kv_head;
  int first_token, first_key;  // of the sequence, in a packed batch
  int first_row, rows_end;
  Span readable;  // slots outside it, and their entries in a block table, may hold anything
  Mask<kCausal, kWindowed> mask;
  Span unmasked;  // keys that every row sees
  bool has_holes;
  Span blocks;

  DEVICE Tile(const AttentionParameters& p, int number, int rows) {
    const Place place = p.order.place(number);
    batch = p.lanes_a_sequence.quotient(place.lane);
    first_head = p.lanes_a_sequence.remainder(place.lane) * kPack;
    kv_head = u32(first_head) / kGroupSize;
    first_token = first_key = 0;
    first_row = place.row_tile * rows;
    int stored_keys = p.kv_len, tokens = p.seq_len;
    if constexpr (kPacked) {
      batch = sequence_of_row_tile(p.cu_seqlens_q, p.batch, place.row_tile, kPack, rows);
      first_token = p.cu_seqlens_q[batch];
      tokens = p.cu_seqlens_q[batch + 1] - first_token;
      first_row = (place.row_tile - first_row_tile(batch, first_token, kPack, rows)) * rows;
      if (first_row < 0) tokens = first_row = 0;  // before a first sequence that starts late
      if constexpr (kPageSize == 0) {
        first_key = p.cu_seqlens_k[batch];
        stored_keys = p.cu_seqlens_k[batch + 1] - first_key;
      }
    }
    if constexpr (kKvLens) stored_keys = lesser(stored_keys, p.kv_lens[batch]);
    rows_end = tokens * kPack;

    mask = {{0, stored_keys}, kTopLeft ? 0 : stored_keys - tokens, p.window};
    has_holes = false;
    if constexpr (kKeyMask) {
      const KeyMaskSummary summary = p.key_mask.summaries[batch];
      mask.keys = {summary.keys.begin, lesser(summary.keys.end, stored_keys)};
      has_holes = summary.has_holes;
    }
    readable = {0, stored_keys};
    if constexpr (kHasStraySlots) {
      readable = {mask.seen_by(0).begin, mask.seen_by(tokens - 1).end};
    }
    const Span queries{token_of(first_row), ceil_div(lesser(first_row + rows, rows_end), kPack)};
    unmasked = mask.seen_by_all(queries);
    blocks = kPacked && first_row >= rows_end ? Span{0, 0} : mask.blocks_seen(queries, kKeys);
  }

  DEVICE Tile(const AttentionParameters& p, const Piece& piece, int rows)
      : Tile(p, piece.tile, rows) {
    blocks = {greater(blocks.begin, piece.blocks.begin), lesser(blocks.end, piece.blocks.end)};
    if (piece.is_redone) unmasked.end = kRedone;
  }

  DEVICE bool is_redone() const { return unmasked.end == kRedone; }

  // Whether some row's span of keys leaves out a part of the block.
  DEVICE bool is_at_edge(int block) const {
    const int key = block * kKeys;
    return key + kKeys > unmasked.end || (kSpansBeginLate && key < unmasked.begin);
  }

  // Counted from the block's first key. It may reach past either end of the block.
  DEVICE Span readable_in(int block) const {
    const int key = block * kKeys;
    return {kHasStraySlots && kSpansBeginLate ? readable.begin - key : 0, readable.end - key};
  }

  static DEVICE int token_of(int row) { return u32(row) / kPack; }
  DEVICE int head_of(int row) const { return first_head + u32(row) % kPack; }

  DEVICE char* address(const Rows& tensor, int row) const {
    return tensor.at(batch, first_token + token_of(row), head_of(row));
  }

  DEVICE float& lse(const AttentionParameters& p, int row) const {
    return p.lse[batch * p.lse_batch_stride + head_of(row) * p.lse_head_stride + first_token +
                 token_of(row)];
  }

  DEVICE int page_of(const AttentionParameters& p, int key) const {
    return p.block_table[batch * p.block_table_stride + key / kPageKeys];
  }
};

}  // namespace tilewright::kernel
