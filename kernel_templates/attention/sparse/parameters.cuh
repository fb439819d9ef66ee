// What the launches that find a mask's visible blocks are passed. The host compiles this file too.
#pragma once

#include "attention/scheduler.cuh"

namespace tilewright::kernel {

// Numbers the rows of a [batch, head, row] array, whose axes have a size of 1 where they are
// broadcast.
struct RowNumbers {
  struct Index {
    int batch, head, row;
  };

  Divisor heads, rows;
  int count;

  static PORTABLE RowNumbers of(int batch, int heads, int rows) {
    return {Divisor::of(heads), Divisor::of(rows), batch * heads * rows};
  }

  PORTABLE Index index(int number) const {
    const int matrix = rows.quotient(number);
    return {heads.quotient(matrix), heads.remainder(matrix), rows.remainder(number)};
  }
};

// A dense mask, and a byte about each of its cells of 64 x 64.
struct MaskParameters {
  static constexpr int kCellSide = 64;
  static constexpr int kThreads = 128;

  Matrices values;
  int queries, keys;  // 1 along an axis that is broadcast
  Matrices cells;
  RowNumbers cell_rows;
  Divisor cell_columns;
};

// One of FlexAttention's two lists of blocks for each row of blocks.
struct BlockIndexes {
  Matrices counts, indexes;  // of int32
  int most;                  // in a row; 0 if the list is absent
};

// A byte for each block of queries and keys: the caller's own, or made from the lists.
struct BlockMaskParameters {
  Matrices table;
  RowNumbers table_rows;
  int columns;
  BlockIndexes partial, full;
};

// Each tile's list of KV blocks. Tiles that see the same keys share one.
struct ListParameters {
  static constexpr int kThreads = 128;  // a warp takes a list, or a tile
  static constexpr int kMostRanked = 512;

  u32* entries;  // see KvBlock
  int* counts;
  int capacity;  // of a list
  int keys;      // any past these are hidden
  RowNumbers numbers;
  int batch_stride, head_stride;  // in lists

  // Null where every tile has a worker of its own.
  TileCoord* order;
  int tiles;
  int* claimed;         // see sm90/tile_queue.cuh
  Divisor section;      // how many tiles are ranked together
  Divisor inner_batch;  // sequences that take turns before the next head: all of them, or 1
};

}  // namespace tilewright::kernel
