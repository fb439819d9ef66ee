// What a step needs to know of each of its queries, and the launch that works it out.
#pragma once

#include "attention/backward/masks.cuh"
#include "common/elements.cuh"

namespace tilewright::kernel {

// With kFoldsTerms the tensor cores add these, as one more step of the products S and dP. That
// spares each warp a read of every query's terms, and shared memory is what limits a step.
// Each term is the sum of three bf16 numbers, which hold all of its bits.
struct alignas(16) FoldedTerms {
  uint2 minus_lse, minus_delta;  // the first is over the scale

  static DEVICE uint2 split(float term) {
    const auto upper = [](float x) { return __float_as_uint(x) & 0xffff0000; };
    const u32 high = upper(term);
    const float rest = term - __uint_as_float(high);
    const u32 middle = upper(rest);
    return {high >> 16 | middle, upper(rest - __uint_as_float(middle)) >> 16};
  }
};

struct alignas(16) RowTerms {
  enum Term {
    kLse,     // negated, and in powers of 2 unless a bias may be huge; minus infinity for no row
    kDelta,   // negated: dO·O less the log-sum-exp's gradient, which the softmax takes off each dP
    kExcess,  // under an additive mask: see swamped_row()
    kDropoutBits = kExcess + kAdditiveMask,
    kNone = kDropoutBits + kDropout,
  };

  // A thread's four queries of each 16 lie side by side.
  float values[kRowTerms][kTileM];

  DEVICE float& of(Term term, int query) {
    return values[term][query / 16 * 16 + query / 2 % 4 * 4 + query / 8 % 2 * 2 + query % 2];
  }
  DEVICE FoldedTerms& folded(int query) { return reinterpret_cast<FoldedTerms*>(this)[query]; }
};
static_assert(kRowTerms == (kFoldsTerms ? sizeof(FoldedTerms) / 4 : RowTerms::kNone));

// One term, for the elements of a thread's transposed scores from 8 * `sixteen` on.
class FourTerms {
 public:
  DEVICE FourTerms(u32 terms, RowTerms::Term term, int sixteen)
      : chunk_(term != RowTerms::kNone ? load_shared_chunk(terms + 8 * lane_column() +
                                                           4 * (term * kTileM + 16 * sixteen))
                                       : uint4{}) {}

  DEVICE u32 bits(int element) const {
    const u32 all[4] = {chunk_.x, chunk_.y, chunk_.z, chunk_.w};
    return all[element / 4 % 2 * 2 + element % 2];
  }
  DEVICE float operator[](int element) const { return __uint_as_float(bits(element)); }

 private:
  uint4 chunk_;
};

// Where every key of a row has a huge bias, such as the dtype's least value, the bias swamps the
// scores and the logarithm of their count. This gives the bias, and that logarithm apart.
DEVICE float2 swamped_row(const BackwardParameters& b, const Sequence& sequence, RowIndex at) {
  float most = minus_infinity(), sum = 0;
  const Span seen = sequence.mask.seen_by(at.query);
#pragma unroll 4
  for (int key = seen.begin; key < seen.end; ++key) {
    const float bias = bias_at(b.attention.mask, at, key);
    if (bias == minus_infinity() || !sequence.is_attended(b, key) ||
        block_flags_at(b.attention.block_mask, at, key) == 0) {
      continue;
    }
    sum = sum * __expf(most - fmaxf(most, bias)) + __expf(bias - fmaxf(most, bias));
    most = fmaxf(most, bias);
  }
  return {most, __log2f(sum)};
}

// Each of the slab's rows gets its dO·O, from eight threads.
DEVICE void multiply_rows(const BackwardParameters& b, const Slab& slab,
                          float (&products)[kTileM]) {
  constexpr int kRowsAtOnce = kSmallThreads / 8, kPasses = ceil_div(kTileM, kRowsAtOnce);
  constexpr int kPanels = ceil_div(kHeadDimV, kPanelChannels);
  uint4 outs[kPasses][kPanels] = {}, gradients[kPasses][kPanels] = {};
#pragma unroll
  for (int i = 0; i < kPasses * kPanels; ++i) {
    const int query = slab.queries.begin + i / kPanels * kRowsAtOnce + threadIdx.x / 8;
    const int chunk = i % kPanels * 8 + threadIdx.x % 8;
    if (query >= slab.queries.end || chunk >= kHeadDimV / 8) continue;
    const auto read = [&](const Rows& from) {
      return reinterpret_cast<const uint4*>(slab.address(from, query))[chunk];
    };
    outs[i / kPanels][i % kPanels] = read(b.attention.out);
    gradients[i / kPanels][i % kPanels] = read(b.gradients.d_out);
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    float sum = 0;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      float out[8], gradient[8];
      widen<kElement>(outs[pass][panel], out), widen<kElement>(gradients[pass][panel], gradient);
#pragma unroll
      for (int i = 0; i < 8; ++i) sum = fmaf(out[i], gradient[i], sum);
    }
    sum = sum_over_lanes<8>(sum);
    const int row = pass * kRowsAtOnce + threadIdx.x / 8;
    if (threadIdx.x % 8 == 0 && row < kTileM) products[row] = sum;
  }
}

// A CTA for each slab. It also resets the counters.
extern "C" __global__ __launch_bounds__(kSmallThreads) void prepare(
    const __grid_constant__ BackwardParameters b) {
  constexpr float kSwampingBias = 0x1p26F;
  const AttentionParameters& p = b.attention;
  const Gradients& g = b.gradients;
  __shared__ float products[kTileM];
  let_later_kernels_start();
  wait_for_earlier_kernels();
  if (threadIdx.x == 0) b.turns[blockIdx.x] = 0;
  if (threadIdx.x == 0 && blockIdx.x == 0) b.turns[b.slabs] = 0;
  if (blockIdx.x >= b.slabs) return;

  const Slab slab(b, blockIdx.x);
  const int row = threadIdx.x, query = slab.queries.begin + row;
  const RowIndex at{slab.sequence.batch, slab.head, query};
  const int token = slab.sequence.first_token + query;
  float lse = minus_infinity(), d_lse = 0, excess = 0;
  if (query < slab.queries.end) {
    lse = p.lse[at.batch * p.lse_batch_stride + at.head * p.lse_head_stride + token];
    if (kLse)
      d_lse = g.d_lse[at.batch * g.d_lse_batch_stride + at.head * g.d_lse_head_stride + token];
  }
  multiply_rows(b, slab, products);
  __syncthreads();

  if (row < kTileM) {
    const bool is_blind = lse == minus_infinity();
    const float delta = is_blind ? 0 : products[row] - d_lse;
    if (kSinks) products[row] = is_blind ? 0 : -__expf(load(g.sinks, at.head) - lse) * delta;
    if (kAdditiveMask && !is_blind && fabsf(lse) >= kSwampingBias) {
      const float2 swamped = swamped_row(b, slab.sequence, at);
      if (fabsf(swamped.x - lse) <= 0x1p-20F * fabsf(lse)) lse = swamped.x, excess = swamped.y;
    }
    RowTerms& terms = reinterpret_cast<RowTerms*>(b.row_terms)[blockIdx.x];
    if constexpr (kFoldsTerms) {
      constexpr float kNoWeight = -0x1p126F;  // infinity would turn the products' zeros into NaN
      terms.folded(row) = {FoldedTerms::split(is_blind ? kNoWeight : -lse * kLog2E / p.scale_log2),
                           FoldedTerms::split(-delta)};
    } else {
      const float unit = kAdditiveMask || kUserVariant ? 1 : kLog2E;
      terms.of(RowTerms::kLse, row) = is_blind ? lse : -lse * unit;
      terms.of(RowTerms::kDelta, row) = -delta;
    }
    if constexpr (kAdditiveMask) terms.of(RowTerms::kExcess, row) = excess;
    if constexpr (kDropout)
      terms.of(RowTerms::kDropoutBits, row) = __uint_as_float(p.dropout.row_bits(at));
  }
  if constexpr (kSinks) {
    __syncthreads();
    if (warp_index() != 0) return;
    float sum = 0;
    for (int i = lane_index(); i < kTileM; i += 32) sum += products[i];
    sum = sum_over_lanes(sum);
    if (threadIdx.x == 0) b.sink_sums[blockIdx.x] = sum;
  }
}

}  // namespace tilewright::kernel
