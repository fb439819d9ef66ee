// What the launches of split-KV pass each other. The host compiles this file too.
#pragma once

#include "attention/scheduler.cuh"

namespace tilewright::kernel {

// Part `index` of `blocks`, cut into parts that differ by at most one.
PORTABLE Span even_part(Span blocks, int index, Divisor parts) {
  const int count = max(blocks.end - blocks.begin, 0);
  const int size = parts.quotient(count), longer = parts.remainder(count);
  return {blocks.begin + index * size + min(index, longer),
          blocks.begin + (index + 1) * size + min(index + 1, longer)};
}

// With deterministic=1, how a tile is split follows from its own sequence alone. Each row of each
// part takes scratch, so only sequences of few queries are split.
struct OwnSplit {
  static constexpr int kMostParts = 64;

  static PORTABLE constexpr int most_queries(bool is_packed) { return is_packed ? 4 : 16; }
  // A part of a large tile costs more to open.
  static PORTABLE int parts(int blocks, int block_keys, int tile_rows) {
    const int fewest_keys = tile_rows < 64 ? 256 : 512;
    return max(min(blocks / ceil_div(fewest_keys, block_keys), kMostParts), 1);
  }
};

// A gang is workers that take the same rows and keys of neighbouring heads. This is one's turn.
struct alignas(16) PlannedPart {
  static constexpr int kNone = -1;

  TileCoord coord;  // of the first worker's tile; the row tile is kNone if there is no work
  Span blocks;      // counted from the tile's first
  int slot;         // the first of its rows among the partial results; kNone for a whole tile
  int next;         // the gang's next turn, or kNone
};

// The parts of one gang's tile, which lie side by side.
struct alignas(16) PlannedMerge {
  TileCoord coord;
  Span slots;
};

// What a plan knows of one row tile, which is the same for each head.
struct PlannedRows {
  i64 start;  // of its work, among all that may be cut
  int blocks, rows;
  bool has_few_queries;
};

struct MergeCount {
  int tiles, most_rows;
};

struct SplitParameters {
  static constexpr int kPlanThreads = 1024, kMergeThreads = 128, kMergeCtasOfSm = 8;
  static constexpr int kPartsAtOnce = 6;  // that a thread of the merge loads
  static constexpr int kMostOwnRowTiles = 128;
  static constexpr int kRowTilesOnChip = 1024;  // more than these need `row_tiles`

  int merge_width;  // lanes that share a part; with 0, the merge chooses by its rows

  // An even split. In an own plan, the tiles are row tiles.
  Divisor parts, tiles;
  int rows;  // that can be in use in a tile

  // A plan, unless `planned` is null.
  Divisor gang;  // its workers
  int gangs;
  bool plans_itself;  // see own_plan.cuh
  PlannedPart* planned;
  PlannedMerge* merges;
  MergeCount* merge_count;
  PlannedRows* row_tiles;

  // For each slot: a row's unnormalised output, and its maximum and sum.
  float* outputs;
  float* statistics;
};

}  // namespace tilewright::kernel
