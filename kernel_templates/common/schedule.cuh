// Which block of the grid does which work. The host compiles this file too.
//
// A tile is some rows of queries of one lane: one sequence's group of packed heads.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

struct Place {
  int row_tile, lane;
};

// Numbers the tiles. Under a causal mask later rows cost more, so tiles go by row across a section
// of lanes whose keys fit the L2 together. Sections alternate in direction and the last one
// descends: the cost then changes smoothly from tile to tile, and the cheapest come last.
struct TileOrder {
  Divisor section_tiles, width, last_width;
  int last_section, row_tiles;

  static PORTABLE TileOrder of(int row_tiles, int lanes, int most_lanes_together) {
    const int width = ceil_div(lanes, ceil_div(lanes, most_lanes_together));
    const int last_section = (lanes - 1) / width;
    return {Divisor::of(width * row_tiles), Divisor::of(width),
            Divisor::of(lanes - last_section * width), last_section, row_tiles};
  }

  PORTABLE Place place(int tile) const {
    const int section = section_tiles.quotient(tile), within = section_tiles.remainder(tile);
    const Divisor lanes = section == last_section ? last_width : width;
    const int rank = lanes.quotient(within);
    const bool descends = ((last_section - section) & 1) == 0;
    return {descends ? row_tiles - 1 - rank : rank,
            section * width.value + lanes.remainder(within)};
  }
};

// One worker's turn at a tile.
struct Piece {
  static constexpr int kToTheEnd = 0x7fffffff;

  int tile;
  Span blocks;             // of keys
  bool is_redone = false;  // after an overflow: whole, and under each row's true maximum

  PORTABLE bool resumes() const { return blocks.begin > 0; }
  PORTABLE bool hands_over() const { return blocks.end != kToTheEnd; }
  PORTABLE void redo() { blocks.begin = 0, is_redone = true; }
};

// Whole tiles are dealt out in rounds, back and forth, which evens out a changing cost.
//
// A last round that is not full would leave workers idle. So the last tiles can be laid end to end
// and cut into equal shares of key blocks. A worker takes its share backwards: first the start of a
// tile, which it hands to the next worker, and last the rest of the tile that the previous worker
// began. A share is at least a tile long, so that start is done by then, and came from an earlier
// block of the grid, so waiting for it cannot deadlock.
struct Schedule {
  Divisor workers;
  int whole_tiles;
  Divisor blocks_a_tile;
  int share, longer_shares;

  // What is cut is the last full round and the partial one after it.
  static PORTABLE Schedule of(int tiles, int most_workers, int blocks_a_tile, bool may_cut) {
    const int workers = lesser(tiles, most_workers);
    i64 cut_tiles = workers + tiles % workers;
    if (!may_cut || tiles % workers == 0 || blocks_a_tile < 2 ||
        cut_tiles * blocks_a_tile >= Piece::kToTheEnd) {
      cut_tiles = 0;
    }
    const int cut_blocks = int(cut_tiles) * blocks_a_tile;
    return {Divisor::of(workers), tiles - int(cut_tiles), Divisor::of(greater(blocks_a_tile, 1)),
            cut_blocks / workers, cut_blocks % workers};
  }

  PORTABLE bool cuts() const { return share > 0; }

  PORTABLE Span share_of(int worker) const {
    return {worker * share + lesser(worker, longer_shares),
            (worker + 1) * share + lesser(worker + 1, longer_shares)};
  }
  PORTABLE bool resumes(int worker) const {
    return blocks_a_tile.remainder(share_of(worker).begin) != 0;
  }
  PORTABLE bool hands_over(int worker) const { return resumes(worker + 1); }

  // A worker's piece number `turn`, if it has that many.
  template <bool kMayCut>
  PORTABLE bool find(int worker, int turn, Piece& piece) const {
    const int seat = (turn & 1) != 0 ? workers.value - 1 - worker : worker;
    piece = {turn * workers.value + seat, {0, Piece::kToTheEnd}};
    if (piece.tile < whole_tiles) return true;
    if (!kMayCut || !cuts()) return false;

    const Span mine = share_of(worker);
    const int tile = blocks_a_tile.quotient(mine.end - 1) - (turn - workers.quotient(whole_tiles));
    const int start = tile * blocks_a_tile.value, stop = start + blocks_a_tile.value;
    piece = {
        whole_tiles + tile,
        {greater(mine.begin - start, 0), mine.end < stop ? mine.end - start : Piece::kToTheEnd}};
    return stop > mine.begin;
  }
};

// Part `index` of `blocks`, cut into parts that differ by at most one.
PORTABLE Span even_part(Span blocks, int index, Divisor parts) {
  const int count = greater(blocks.end - blocks.begin, 0);
  const int size = parts.quotient(count), longer = parts.remainder(count);
  return {blocks.begin + index * size + lesser(index, longer),
          blocks.begin + (index + 1) * size + lesser(index + 1, longer)};
}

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
