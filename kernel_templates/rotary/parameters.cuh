// What a rotary launch passes. The host compiles this file too.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

// Each is of the tensors' type or fp32, or null.
struct Affine {
  Elements weight, bias;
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
};

}  // namespace tilewright::kernel
