// What an attention launch passes. The host compiles this file too.
#pragma once

#include "common/mask.cuh"
#include "common/schedule.cuh"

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
};

// Where the state of a cut tile waits for its next worker. Scratch arrives uninitialised, so a flag
// is raised by writing this launch's random `nonce`, and its reader lowers it for a graph's next
// replay.
struct HandoverParameters {
  char* states;
  u64* flags;
  u64 nonce;
};

// Where decoding leaves the results of each part of the keys.
struct SplitParameters {
  static constexpr int kCombineThreads = 256;

  Divisor parts, tiles;
  Divisor rows;  // that can be in use in a tile
  float* outputs;
  float* statistics;
};

struct AttentionParameters {
  Rows q, k, v, out;  // pages stand in the place of the batch; a packed batch has a stride of 0
  float* lse;
  i64 lse_batch_stride, lse_head_stride;
  const int* cu_seqlens_q;
  const int* cu_seqlens_k;
  const int* kv_lens;
  const int* block_table;
  i64 block_table_stride;

  int batch, seq_len, kv_len, pages, window;
  int total_tokens;  // of a packed batch, padding included
  Divisor lanes_a_sequence;
  float scale;          // from a score, after any softcap, to a power of 2
  float softcap_scale;  // from a raw score to the power of 2 in its tanh

  TileOrder order;
  Schedule schedule;
  KeyMaskParameters key_mask;
  HandoverParameters handover;
  SplitParameters split;
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

struct HopperParameters {
  TensorMap q, k, v;
  AttentionParameters attention;
};

}  // namespace tilewright::kernel
