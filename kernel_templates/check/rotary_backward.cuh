// The gradients of the norm and rotary. A thread takes one row.
#include "check/parameters.cuh"
#include "common/elements.cuh"
#include "common/ptx/basic.cuh"

namespace tilewright::kernel {

// The gradient of the rotation's input, at an index of the whole tensor.
DEVICE float turned_back(const RotaryBackwardReferenceParameters& b, i64 index, i64 position) {
  const RotaryReferenceParameters& p = b.forward;
  const int channel = index % p.head_dim;
  if (channel >= 2 * p.pairs) return load(b.d_out, index);
  const int pair = p.interleaved ? channel / 2 : channel % p.pairs;
  const bool is_second = p.interleaved ? channel % 2 == 1 : channel >= p.pairs;
  const int partner = channel + (is_second ? -1 : 1) * (p.interleaved ? 1 : p.pairs);
  const i64 angles = position * p.pairs * (p.wide_tables || p.complex_tables ? 2 : 1);
  const auto term = [&](bool is_sin, int of) {
    const int column = p.complex_tables ? 2 * pair + is_sin : p.wide_tables ? of : pair;
    const float angle = load(is_sin && !p.complex_tables ? p.sin : p.cos, angles + column);
    return round_to(p.cos.type, __fmul_rn(load(b.d_out, index - channel + of), angle));
  };
  const float across = term(true, partner);
  return round_to(b.d_out.type, __fadd_rn(term(false, channel), is_second ? -across : across));
}

extern "C" __global__ void reference(const __grid_constant__ RotaryBackwardReferenceParameters b) {
  const RotaryReferenceParameters& p = b.forward;
  const int heads = p.across_heads ? p.heads : 1;  // of a row
  const int token = int(thread_index()) / (p.heads / heads), width = heads * p.head_dim;
  if (token >= p.tokens) return;
  const i64 position = p.position_ids ? p.position_ids[token] : token % p.seq_len;
  const i64 start = thread_index() * width;
  const auto gradient = [&](int i) { return turned_back(b, start + i, position); };
  if (!p.has_norm) {
#pragma unroll 1
    for (int i = 0; i < width; ++i) store(p.out, start + i, gradient(i));
    return;
  }

  const auto mean_of = [&](auto term) {
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < width; ++i) sum += term(i);
    return sum / width;
  };
  const float mean = p.centres ? mean_of([&](int i) { return load(p.in, start + i); }) : 0;
  const auto centred = [&](int i) { return load(p.in, start + i) - mean; };
  const float factor = rsqrtf(mean_of([&](int i) { return centred(i) * centred(i); }) + p.eps);
  const auto weighted = [&](int i) { return gradient(i) * (load(p.weight, i) + p.weight_offset); };
  const float along = mean_of([&](int i) { return weighted(i) * centred(i) * factor; });
  const float common = p.centres ? mean_of(weighted) : 0;
#pragma unroll 1
  for (int i = 0; i < width; ++i) {
    store(p.out, start + i, (weighted(i) - centred(i) * factor * along - common) * factor);
    add_to(b.d_weight + i, gradient(i) * centred(i) * factor);
    if (p.centres) add_to(b.d_bias + i, gradient(i));
  }
}

}  // namespace tilewright::kernel
