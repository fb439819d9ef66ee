// What the launches of an 8-bit template pass. The host compiles this file too.
#pragma once

#include "attention/parameters.cuh"

namespace tilewright::kernel {

// One channel over one part of a head's keys. The sums count each key as 1 / kv_len, so that they
// cannot overflow.
struct alignas(16) ChannelSurvey {
  float key_sum, value_sum, least_value, most_value;
};

// A channel of FP8 values stands for `code * scale + mean`.
struct ValueScale {
  float scale, mean;
};

// The scratch of an 8-bit call. Each array has an entry for each head of keys, sequence by
// sequence.
struct QuantizedParameters {
  static constexpr int kSurveyThreads = 256;
  static constexpr int kThreadsAKey = 4;   // when quantising
  static constexpr int kScaleBytes = 128;  // after a block of keys: four floats, and padding

  TensorMap v;  // only Hopper's 16-bit values are read through a map
  AttentionParameters attention;
  Divisor kv_heads, parts, blocks;
  int keys_a_part;
  ChannelSurvey* surveys;  // [part, channel]
  float* attended;         // [part]: its keys, counted as in the sums
  char* keys;              // [block]
  char* values;            // [block]
  ValueScale* scales;      // [channel]
};

}  // namespace tilewright::kernel
