// From a tile's number to its sequence, rows and keys.
//
// Heads that share their keys share a tile (packed GQA): row r is head r % kPackedHeads of token
// r / kPackedHeads.
#pragma once

#include "attention/kv_blocks.cuh"
#include "attention/split/parts.cuh"

namespace tilewright::kernel {

constexpr u32 kPageKeys = max(kPageSize, 1);

// If not, a CTA can find its tile before earlier kernels have ended.
constexpr bool kTileReadsMemory = kPacked || kKvLens || kKeyMask || kListed;

struct WorkTile {
  int batch, first_head, kv_head;
  int first_token, first_key;  // of the sequence, in a packed batch
  int first_row, rows_end;
  Span readable;  // slots outside it, and their entries in a block table, may hold anything
  Mask<kCausal, kWindowed> mask;
  bool has_holes;  // in its padding mask
  KvBlocks kv_blocks;

  // With every block that its rows' spans reach.
  DEVICE WorkTile(const WorkParameters& p, TileCoord coord) {
    batch = p.head_groups.quotient(coord.batch_head);
    first_head = p.head_groups.remainder(coord.batch_head) * kPackedHeads;
    kv_head = u32(first_head) / kGroupSize;
    first_token = first_key = 0;
    first_row = coord.row_tile * kWorkRows;
    int stored_keys = p.kv_len, tokens = p.seq_len;
    if constexpr (kPacked) {
      batch =
          sequence_of_row_tile(p.cu_seqlens_q, p.batch, coord.row_tile, kPackedHeads, kWorkRows);
      first_token = p.cu_seqlens_q[batch];
      tokens = p.cu_seqlens_q[batch + 1] - first_token;
      first_row = (coord.row_tile - first_row_tile(batch, first_token, kPackedHeads, kWorkRows)) *
                  kWorkRows;
      if (first_row < 0) tokens = first_row = 0;  // before a first sequence that starts late
      if constexpr (kPageSize == 0) {
        first_key = p.cu_seqlens_k[batch];
        stored_keys = p.cu_seqlens_k[batch + 1] - first_key;
      }
    }
    if constexpr (kKvLens) stored_keys = min(stored_keys, max(p.kv_lens[batch], 0));
    rows_end = tokens * kPackedHeads;

    mask = {{0, stored_keys}, kTopLeft ? 0 : stored_keys - tokens, p.window};
    has_holes = false;
    if constexpr (kKeyMask) {
      const KeyMaskSummary summary = p.key_mask.summaries[batch];
      mask.keys = {summary.keys.begin, min(summary.keys.end, stored_keys)};
      has_holes = summary.has_holes;
    }
    if constexpr (kListed) mask.keys.end = min(mask.keys.end, p.lists.keys);
    readable = {0, stored_keys};
    if constexpr (kHasStraySlots) {
      readable = {mask.seen_by(0).begin, mask.seen_by(tokens - 1).end};
    }
    const Span unmasked = mask.seen_by_all(queries());
    kv_blocks = {
        kPacked && first_row >= rows_end ? Span{0, 0} : mask.blocks_seen(queries(), kTileN),
        unmasked};
  }

  // With only those that a list keeps.
  DEVICE WorkTile(const WorkParameters& p, int number) : WorkTile(p, coord_of(p, number)) {
    follow_lists(p, coord_of(p, number));
  }

  // With only one part of those.
  DEVICE WorkTile(const WorkParameters& p, PartCursor at) : WorkTile(p, coord_of(p, at)) {
    follow_lists(p, coord_of(p, at));
    if (is_planned(p)) {
      const Span part = at.planned(p).blocks;
      kv_blocks.keep_within({kv_blocks.begin() + part.begin, kv_blocks.begin() + part.end});
    } else {
      kv_blocks.keep_part(at.part(p), p.split.parts);
    }
  }

  DEVICE WorkTile(const WorkParameters& p, const WorkItem& item) : WorkTile(p, item.tile) {
    kv_blocks.keep_within(item.positions);
    if (item.is_retry) kv_blocks.mask_every_block();
  }

  DEVICE void follow_lists(const WorkParameters& p, TileCoord coord) {
    if constexpr (kListed) {
      const int list = list_of(p, coord), first = list * p.lists.capacity;
      kv_blocks.follow(p.lists.entries, {first, first + p.lists.counts[list]});
    } else if (kKeyMask && has_holes) {
      const int first = batch * p.key_mask.capacity;
      const int* ranks = p.key_mask.ranks + first;
      kv_blocks.follow(p.key_mask.entries + first,
                       {ranks[kv_blocks.begin()], ranks[kv_blocks.end()]});
    }
  }

  static DEVICE TileCoord coord_of(const WorkParameters& p, PartCursor at) {
    if (!is_planned(p)) return coord_of(p, at.tile(p));
    const TileCoord first = at.planned(p).coord;
    return {first.row_tile, first.batch_head + at.seat(p)};
  }

  static DEVICE TileCoord coord_of(const WorkParameters& p, int number) {
    return kListed && p.lists.order != nullptr ? p.lists.order[number] : p.order.coord(number);
  }

  static DEVICE int list_of(const WorkParameters& p, TileCoord coord) {
    return p.head_groups.quotient(coord.batch_head) * p.lists.batch_stride +
           p.head_groups.remainder(coord.batch_head) * p.lists.head_stride + coord.row_tile;
  }

  DEVICE Span queries() const {
    return {token_of(first_row), ceil_div(min(first_row + kWorkRows, rows_end), kPackedHeads)};
  }

  DEVICE int rows() const { return min(rows_end - first_row, kWorkRows); }

  DEVICE bool is_retry() const { return kv_blocks.masks_every_block(); }

  // Counted from the block's first key. It may reach past either end of the block.
  DEVICE Span readable_in(int position) const {
    const int key = kv_blocks.first_key(position);
    return {kHasStraySlots && kSpansBeginLate ? readable.begin - key : 0, readable.end - key};
  }

  static DEVICE int token_of(int row) { return u32(row) / kPackedHeads; }
  DEVICE int head_of(int row) const { return first_head + u32(row) % kPackedHeads; }

  DEVICE RowIndex index_of(int row) const {
    return {batch, head_of(row), token_of(max(min(row, rows_end - 1), 0))};
  }

  DEVICE char* address(const Rows& tensor, int row) const {
    return tensor.at(batch, first_token + token_of(row), head_of(row));
  }

  DEVICE float& lse(const WorkParameters& p, int row) const {
    return p.lse[batch * p.lse_batch_stride + head_of(row) * p.lse_head_stride + first_token +
                 token_of(row)];
  }

  DEVICE int page_of(const WorkParameters& p, int key) const {
    return p.block_table[batch * p.block_table_stride + key / kPageKeys];
  }
};

}  // namespace tilewright::kernel
