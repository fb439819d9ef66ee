// What the launches of `density` are passed. The host compiles this file too.
#pragma once

#include "attention/parameters.cuh"

namespace tilewright::kernel {

// Rows that each stand for some keys, head by head. A bias is log2 of how many.
struct Summaries {
  char *keys, *values;
  float* biases;
  int count;  // of a head
};

struct DensityParameters {
  static constexpr int kGroup = 32;        // tokens that are pooled for the estimate
  static constexpr int kPoolTokens = 128;  // of a CTA
  static constexpr int kEstimateRows = 64, kApproximateRows = 128;
  static constexpr int kSweepKeys = 32;  // summaries in a step

  // Of shared memory, for so many rows of 16-bit channels.
  static PORTABLE constexpr int bytes_of(int rows, int head_dim) {
    return rows * 128 * ceil_div(head_dim, 64);
  }
  static PORTABLE constexpr int estimate_bytes(int head_dim) {
    return bytes_of(kEstimateRows + 2 * kSweepKeys, head_dim);
  }
  static PORTABLE constexpr int approximate_bytes(int head_dim) {
    return bytes_of(2 * kApproximateRows + 4 * kSweepKeys, head_dim);
  }

  int heads, kv_heads;
  int rows, columns;  // of blocks
  int quota;          // of a row's blocks, those that the estimate chooses
  int dense_tokens;

  char* queries;     // [sequence, head, group]
  int query_groups;  // of a head
  Summaries groups;  // a group's mean key, and then its key that lies farthest from that
  Summaries blocks;  // a block's mean key and mean value
  float* shares;     // [sequence, head, row, column]

  AttentionParameters attention;
};

}  // namespace tilewright::kernel
