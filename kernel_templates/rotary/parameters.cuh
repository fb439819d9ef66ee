// What a rotary launch passes. The host compiles this file too.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

// Each is of the tensors' type or fp32, or null.
struct Affine {
  Elements weight, bias;
};

// A page stands in the place of the batch.
struct Cache {
  Rows rows;
  HeadScales scale;  // of FP8: what its values are multiplied by when they are read
};

struct AppendParameters {
  Rows v;
  Cache keys, values;
  Elements slots;  // of each token: its page times the page size, plus its place in the page
  i64 slots_stride, slot_count;
  Divisor page_size;
  int first_value_cta;
};

struct RotaryParameters {
  Rows q, k, q_out, k_out;
  Rows cos, sin;  // a token is a position
  const i64* position_ids;
  i64 position_ids_stride;
  int positions;
  int tokens;  // in the whole batch
  Divisor seq_len;
  float eps, weight_offset;
  Affine affine[2];  // of q, and of k
  AppendParameters append;
};

// The gradients of one norm's parameters. Each CTA leaves its own sums, which a second launch adds
// in order.
struct AffineGradients {
  float *weight, *bias;  // either may be null
  float* partials;       // [ctas, 1 or with biases 2, channels]; null if both are
  int ctas;
};

struct NormBackwardParameters {
  static constexpr int kSumThreads = 1024, kSumChannels = 32;  // of a CTA, in the second launch

  RotaryParameters rotary;  // its outputs are dq and dk
  Rows d_outs[2];           // of q, and of k
  AffineGradients affine[2];
};

}  // namespace tilewright::kernel
