// What the kernels of the first-use check are passed. The host compiles this file too.
//
// They take types and flags at run time, so one cubin serves many families. Tensors are contiguous.
#pragma once

#include "attention/parameters.cuh"

namespace tilewright::kernel {

constexpr int kCheckThreads = 128;

#ifdef __CUDACC_RTC__
DEVICE i64 thread_index() { return i64(blockIdx.x) * kCheckThreads + threadIdx.x; }
#endif

struct FillParameters {
  Elements to;
  i64 count;
  u64 seed;
  int is_normal;
  float least, width;  // of a real type's range
  i64 first;           // of the whole numbers of any other type
  u64 choices;
};

struct CompareParameters {
  static constexpr int kSpan = 256;  // elements, which one thread judges

  Elements actual, expected;
  i64 count;
  float rtol, atol;
  float span_l1, span_atol;  // unless 0, the most relative L1 error of a span
  int excuses_nan;           // where it is expected
  u32* bad_span;             // the number of any span that fails, from 1
};

struct AttentionReferenceParameters {
  Elements q, k, v, out;
  float* lse;
  const int* cu_seqlens_q;
  const int* cu_seqlens_k;
  const int* kv_lens;
  const int* block_table;
  const u8* key_mask;
  int tokens, seq_len, kv_len, heads, kv_heads, head_dim, head_dim_v;
  int page_size, pages_per_sequence;
  int causal, top_left, window;
  float scale;
  Matrices mask;  // of any strides, as are the block mask and its lists
  Type mask_type;
  Matrices block_mask;
  BlockIndexes partial_blocks, full_blocks;
  int block_m, block_n;
  int approximates;  // a hidden block counts as its mean key and value
  Dropout dropout;
  HeadScales k_scale, v_scale;
  int v_row_stride;
  AllVariantArguments variants;  // last, since a kernel without a user's variant takes less of it
};

struct BackwardReferenceParameters {
  Elements d_out, dq, dk, dv, sinks;
  const float* d_lse;
  float* d_sinks;
  Matrices d_mask;
  int key_slots;  // in the whole batch
  AttentionReferenceParameters forward;
};

// Of q or of k.
struct RotaryReferenceParameters {
  Elements in, out, cos, sin;
  const i64* position_ids;
  int tokens, seq_len, heads, head_dim, pairs;
  int interleaved, wide_tables, complex_tables;
  int has_norm, centres, across_heads, rounds_twice;
  Elements weight, bias;
  float eps, weight_offset;
  const int* slots;  // unless null, `out` is a cache
  HeadScales scale;
};

struct RotaryBackwardReferenceParameters {
  RotaryReferenceParameters forward;  // its output is the input's gradient
  Elements d_out;
  float *d_weight, *d_bias;  // zeros beforehand
};

}  // namespace tilewright::kernel
