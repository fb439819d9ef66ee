// Which CTA does which work. The host compiles this file too.
//
// A tile is some rows of queries of one batch-head, which is one set of packed heads of one
// sequence. A worker is a CTA, or a cluster of them.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

struct TileCoord {
  int row_tile, batch_head;
};

// Numbers the tiles. Under a causal mask later rows cost more, so tiles go by row across a section
// of batch-heads whose keys fit the L2 together. Sections alternate in direction and the last one
// descends: the cost then changes smoothly from tile to tile, and the cheapest come last.
struct TileOrder {
  Divisor section_tiles, width, last_width;
  int last_section, row_tiles;

  static PORTABLE TileOrder of(int row_tiles, int batch_heads, int most_together) {
    const int width = ceil_div(batch_heads, ceil_div(batch_heads, most_together));
    const int last_section = (batch_heads - 1) / width;
    return {Divisor::of(width * row_tiles), Divisor::of(width),
            Divisor::of(batch_heads - last_section * width), last_section, row_tiles};
  }

  PORTABLE TileCoord coord(int tile) const {
    const int section = section_tiles.quotient(tile), within = section_tiles.remainder(tile);
    const Divisor batch_heads = section == last_section ? last_width : width;
    const int rank = batch_heads.quotient(within);
    const bool descends = ((last_section - section) & 1) == 0;
    return {descends ? row_tiles - 1 - rank : rank,
            section * width.value + batch_heads.remainder(within)};
  }
};

// One worker's turn at a tile: all of its KV blocks, or under stream-K some of them.
struct WorkItem {
  static constexpr int kToTheEnd = 0x7fffffff;

  int tile;
  Span positions;         // see kv_blocks.cuh
  bool is_retry = false;  // after an overflow: whole, and under each row's true maximum

  PORTABLE bool resumes() const { return positions.begin > 0; }
  PORTABLE bool hands_over() const { return positions.end != kToTheEnd; }
  PORTABLE void retry() { positions.begin = 0, is_retry = true; }
};

// A persistent scheduler. Whole tiles are dealt out in waves, back and forth, which evens out a
// changing cost.
//
// A last wave that is not full would leave workers idle. Stream-K lays the last tiles end to end
// instead, and cuts them into equal shares of KV blocks. A worker takes its share backwards: first
// the start of a tile, which it hands to the next worker, and last the rest of the tile that the
// previous worker began. A share is at least a tile long, so that start is usually done by then.
// A worker waits only for the one before it in the grid, and GPUs start CTAs in that order.
struct TileScheduler {
  Divisor workers;
  int whole_tiles;
  Divisor blocks_per_tile;
  int share, longer_shares;

  // What is cut is the last full wave and the partial one after it.
  static PORTABLE TileScheduler of(int tiles, int most_workers, int blocks_per_tile,
                                   bool stream_k) {
    const int workers = min(tiles, most_workers);
    i64 cut_tiles = workers + tiles % workers;
    if (!stream_k || tiles % workers == 0 || blocks_per_tile < 2 ||
        cut_tiles * blocks_per_tile >= WorkItem::kToTheEnd) {
      cut_tiles = 0;
    }
    const int cut_blocks = int(cut_tiles) * blocks_per_tile;
    return {Divisor::of(workers), tiles - int(cut_tiles), Divisor::of(max(blocks_per_tile, 1)),
            cut_blocks / workers, cut_blocks % workers};
  }

  PORTABLE bool uses_stream_k() const { return share > 0; }

  PORTABLE Span share_of(int worker) const {
    return {worker * share + min(worker, longer_shares),
            (worker + 1) * share + min(worker + 1, longer_shares)};
  }
  PORTABLE bool resumes(int worker) const {
    return blocks_per_tile.remainder(share_of(worker).begin) != 0;
  }
  PORTABLE bool hands_over(int worker) const { return resumes(worker + 1); }

  // A worker's item number `turn`, if it has that many.
  template <bool kStreamK>
  PORTABLE bool find(int worker, int turn, WorkItem& item) const {
    const int seat = (turn & 1) != 0 ? workers.value - 1 - worker : worker;
    item = {turn * workers.value + seat, {0, WorkItem::kToTheEnd}};
    if (item.tile < whole_tiles) return true;
    if (!kStreamK || !uses_stream_k()) return false;

    const Span mine = share_of(worker);
    const int tile =
        blocks_per_tile.quotient(mine.end - 1) - (turn - workers.quotient(whole_tiles));
    const int start = tile * blocks_per_tile.value, stop = start + blocks_per_tile.value;
    item = {whole_tiles + tile,
            {max(mine.begin - start, 0), mine.end < stop ? mine.end - start : WorkItem::kToTheEnd}};
    return stop > mine.begin;
  }
};

// In a packed batch, sequence `index` has the row tiles from this one on. That leaves at most one
// empty tile a sequence, and needs no sum over the sequences before it.
PORTABLE int first_row_tile(int index, int first_token, int pack, int rows) {
  return int(u32(first_token * pack) / u32(rows)) + index;
}

PORTABLE int sequence_of_row_tile(const int* first_tokens, int batch, int row_tile, int pack,
                                  int rows) {
  int low = 0;
  for (int high = batch; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (first_row_tile(middle, first_tokens[middle], pack, rows) <= row_tile) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace tilewright::kernel
