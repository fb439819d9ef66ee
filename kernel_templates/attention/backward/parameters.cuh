// What the backward pass's launches are passed. The host compiles this file too.
#pragma once

#include "attention/backward/order.cuh"
#include "attention/parameters.cuh"

namespace tilewright::kernel {

// What a call's masks leave of one block of queries against one tile of keys. See masks.cuh.
struct alignas(8) Cell {
  u32 flags;
  int shown_before;  // cells of its row that are not hidden
};

// [batch, head, key tile, query block], with a stride of 0 along an axis that is broadcast.
struct Cells {
  Cell* data;
  RowNumbers rows;
  int columns;
  i64 batch_stride, head_stride;

  PORTABLE Cell& at(int batch, int head, int row, int column) const {
    return data[batch * batch_stride + head * head_stride + i64(column) * rows.rows.value +
                min(row, rows.rows.value - 1)];
  }
};

struct Gradients {
  Rows d_out, dq, dk, dv;
  const float* d_lse;
  i64 d_lse_batch_stride, d_lse_head_stride;
  Matrices d_mask;
  int d_mask_rows, d_mask_columns;
  float* d_sinks;
  Elements sinks;
};

// A slab is one block of queries of one head.
struct BackwardParameters {
  static constexpr int kSmallThreads = 256;  // of a CTA, in the launches before and after
  static constexpr int kPartialRows = 16;    // that a CTA of finish() sums

  TensorMap q, k, v, d_out;
  Gradients gradients;
  ItemOrder order;
  Divisor heads, kv_heads, query_blocks;
  int slabs, total_keys;

  // Scratch.
  float* row_terms;  // for each slab: see row_terms.cuh
  float* dq_sums;    // for each slab: see dq_sums.cuh
  int* turns;        // for each slab, and then the count of claimed items
  float* sink_sums;  // for each slab
  float* partials;   // of dk and dv
  Span* key_spans;  // for each sequence: from the first key that its padding mask shows to the last
  Cells cells;

  AttentionParameters attention;
};

}  // namespace tilewright::kernel
