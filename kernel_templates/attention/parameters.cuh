// What an attention launch passes. The host compiles this file too.
#pragma once

#include "attention/dropout.cuh"
#include "attention/mask.cuh"
#include "attention/scheduler.cuh"
#include "attention/sparse/parameters.cuh"
#include "attention/split/parameters.cuh"
#include "attention/variants/arguments.cuh"

namespace tilewright::kernel {

struct KeyMaskParameters {
  static constexpr int kThreads = 1024;
  static constexpr int kSpareKeys = 256;  // a last block of keys reads bits past the end

  const u8* bytes;
  i64 stride;
  int keys;  // any past these are hidden
  KeyMaskSummary* summaries;
  u32* bits;
  int words;  // of bits, a sequence

  // For a sequence with holes: its KV blocks that hold an attended key, and for each of all its
  // blocks, how many of those come before.
  u32* entries;
  int* ranks;
  int capacity;  // of both, a sequence
};

// Where a stream-K partial waits for its next CTA. Scratch arrives uninitialised, so a flag
// is raised by writing this launch's random `nonce`, and its reader lowers it for a graph's next
// replay.
struct StreamKParameters {
  char* partials;
  u64* flags;
  u64 nonce;
};

// All that the launches before attention need.
struct WorkParameters {
  Rows q, k, v, out;  // pages stand in the place of the batch; a packed batch has a stride of 0
  float* lse;
  i64 lse_batch_stride, lse_head_stride;
  const int* cu_seqlens_q;
  const int* cu_seqlens_k;
  const int* kv_lens;
  const int* block_table;
  i64 block_table_stride;

  int batch, seq_len, kv_len, pages, window;
  int total_tokens;     // of a packed batch, padding included
  Divisor head_groups;  // a sequence's sets of packed heads
  float scale_log2;     // `scale` times log2(e)
  float scale, inverse_scale;
  Dropout dropout;
  HeadScales k_scale, v_scale;  // of an FP8 cache

  TileOrder order;
  TileScheduler scheduler;
  KeyMaskParameters key_mask;
  StreamKParameters stream_k;
  SplitParameters split;
  MaskParameters mask;
  BlockMaskParameters block_mask;
  ListParameters lists;
};

struct AttentionParameters : WorkParameters {
  AllVariantArguments variants;
};

struct TmaParameters {
  TensorMap q, k, v, mask;
  int has_mask_map;  // see sm90/mask_boxes.cuh
  AttentionParameters attention;
};

}  // namespace tilewright::kernel
