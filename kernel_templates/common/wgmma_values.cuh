// The 8-bit Hopper kernel's product of weights and values, in 16 bits or in FP8.
#pragma once

#include "common/bulk_pipeline.cuh"
#include "common/wgmma_bytes.cuh"
#include "common/wgmma_rounds.cuh"

namespace tilewright::kernel {

class Values16 {
 public:
  DEVICE explicit Values16(ValueRing<false>& ring) : ring_(ring) {}

  DEVICE void open(RowState&) const {}
  DEVICE void fold(RowState&, const QuantizedStrip&) const {}
  DEVICE void issue(Output& output, const Probabilities& weights, int stage) const {
    issue_output16(output, weights, Descriptor::of(ring_.values, stage));
  }
  DEVICE void close(RowState&) const {}

 private:
  ValueRing<false>& ring_;
};

// An FP8 product keeps only 14 bits of its sum and truncates the rest, so a long sum would drift.
// Every so often the output is folded into fp32 totals in shared memory, and starts again from 0.
class ValuesFp8 {
 public:
  DEVICE explicit ValuesFp8(ValueRing<true>& ring) : ring_(ring) {}

  DEVICE void open(RowState& state) {
#pragma unroll
    for (int i = 0; i < kChannels / 8; ++i) {
      float* four = state.output + 4 * i;
      ring_.totals[i][consumer()] = {four[0], four[1], four[2], four[3]};
      four[0] = four[1] = four[2] = four[3] = 0;
    }
    ring_.anchors[consumer()] = {state.softmax.top[0], state.softmax.top[1]};
    blocks_ = 0;
  }

  // Comes after a block's weights, while its scores' registers are free.
  DEVICE void fold(RowState& state, const QuantizedStrip& strip) {
    if (++blocks_ < kBlocksAFold) [[likely]] {
      return;
    }
    strip.rescale(state.output);  // the usual one, later, then finds only zeros
    close(state);
    open(state);
  }

  DEVICE void issue(Output& output, const ByteOperand<kKeys>& weights, int stage) const {
    const auto values = ByteDescriptor<kKeys>::of(ring_.values, stage);
    pin(output);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 32; ++step)
      wgmma_fp8(output, weights[step], values.bits(step));
    wgmma_commit();
  }

  DEVICE void close(RowState& state) const {
    const float2 anchors = ring_.anchors[consumer()];
    const float shrink[2] = {exp2_fast(anchors.x - state.softmax.top[0]),
                             exp2_fast(anchors.y - state.softmax.top[1])};
#pragma unroll
    for (int i = 0; i < kChannels / 8; ++i) {
      const float4 total = ring_.totals[i][consumer()];
      float* four = state.output + 4 * i;
      four[0] += total.x * shrink[0], four[1] += total.y * shrink[0];
      four[2] += total.z * shrink[1], four[3] += total.w * shrink[1];
    }
  }

 private:
  static_assert(!kFp8 || kEarlySteps == 0, "the product is one commit group");
  static constexpr int kBlocksAFold = 1024 / kKeys;

  static DEVICE int consumer() { return threadIdx.x - 128; }

  ValueRing<true>& ring_;
  int blocks_;  // since the last fold
};

DEVICE Values16 values_in(ValueRing<false>& ring) { return Values16(ring); }
DEVICE ValuesFp8 values_in(ValueRing<true>& ring) { return ValuesFp8(ring); }

}  // namespace tilewright::kernel
