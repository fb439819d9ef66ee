// What the launches of an 8-bit template pass. The host compiles this file too.
#pragma once

#include "attention/parameters.cuh"

namespace tilewright::kernel {

// One channel over some of a head's rows. Each row has a share of 1 / their count, so that the sum
// cannot overflow.
struct alignas(16) ChannelStatistics {
  float sum, share, least, most;
};

// A channel of FP8 values stands for `value * scale + mean`.
struct ValueScale {
  float scale, mean;
};

// The scratch of an 8-bit call. Each array has an entry for each head of keys, sequence by
// sequence. A packed batch's blocks go by head, and are numbered as its row tiles are.
struct QuantizedParameters {
  static constexpr int kStatisticsThreads = 256;
  static constexpr int kThreadsPerKey = 4;  // when quantising
  static constexpr int kScaleBytes = 128;   // after a block of keys: four floats, and padding
  static constexpr int kSamples = 2;        // of a head's statistics, those before its parts
  static constexpr int kSmoothingRows = 3;

  TensorMap v;  // only Hopper's 16-bit values are read through a map
  Divisor kv_heads, parts, blocks;
  Divisor seen_cells;
  int heads;                      // of keys, in all sequences
  u64* seen;                      // [cell]: see seen_keys.cuh
  ChannelStatistics* statistics;  // [sample or part, channel]
  float* smoothing;               // [row, channel]: see Smoothing
  char* keys;                     // [block]
  char* values;                   // [block]
  ValueScale* scales;             // [channel]
  AttentionParameters attention;
};

}  // namespace tilewright::kernel
