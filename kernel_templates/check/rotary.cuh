// The norm and rotary, as eager PyTorch rounds them. A thread takes one row.
#include "check/elements.cuh"
#include "check/parameters.cuh"

namespace tilewright::kernel {

// Gives the values of one norm's row, normalised if the problem has a norm.
class Row {
 public:
  DEVICE Row(const RotaryReferenceParameters& p, i64 start, int width) : p_(p), start_(start) {
    if (!p.has_norm) return;
    float squares = 0;
#pragma unroll 1
    for (int i = 0; p.centres && i < width; ++i) mean_ += load(p.in, start + i);
    mean_ /= width;
#pragma unroll 1
    for (int i = 0; i < width; ++i) {
      const float apart = load(p.in, start + i) - mean_;
      squares += apart * apart;
    }
    factor_ = rsqrtf(squares / width + p.eps);
  }

  DEVICE float operator[](int index) const {
    float value = load(p_.in, start_ + index);
    if (!p_.has_norm) return value;
    value = (value - mean_) * factor_;
    if (p_.rounds_twice) value = round_to(p_.in.type, value);
    value *= load(p_.weight, index) + p_.weight_offset;
    return round_to(p_.in.type, p_.centres ? value + load(p_.bias, index) : value);
  }

 private:
  const RotaryReferenceParameters& p_;
  i64 start_;
  float mean_ = 0, factor_ = 1;
};

// Writes a head whose first channel is `row[offset]`.
DEVICE void rotate_head(const RotaryReferenceParameters& p, const Row& row, int offset, int token,
                        int head) {
  const i64 position = p.position_ids ? p.position_ids[token] : token % p.seq_len;
  const i64 start = (i64(p.slots ? p.slots[token] : token) * p.heads + head) * p.head_dim;
  const auto write = [&](int channel, float value) {
    store_any(p.out, start + channel, __fdiv_rn(round_to(p.in.type, value), p.scale.of(head)));
  };
  const i64 angles = position * p.pairs * (p.wide_tables || p.complex_tables ? 2 : 1);
#pragma unroll 1
  for (int pair = 0; pair < p.pairs; ++pair) {
    const int first = p.interleaved ? 2 * pair : pair;
    const int second = first + (p.interleaved ? 1 : p.pairs);
    const float a = row[offset + first], b = row[offset + second];
    const auto times = [&](float value, bool is_sin, int channel) {
      const int column = p.complex_tables ? 2 * pair + is_sin : p.wide_tables ? channel : pair;
      const float angle = load(is_sin && !p.complex_tables ? p.sin : p.cos, angles + column);
      return round_to(p.cos.type, __fmul_rn(value, angle));
    };
    write(first, __fsub_rn(times(a, false, first), times(b, true, first)));
    write(second, __fadd_rn(times(a, true, second), times(b, false, second)));
  }
#pragma unroll 1
  for (int channel = 2 * p.pairs; channel < p.head_dim; ++channel) {
    write(channel, row[offset + channel]);
  }
}

extern "C" __global__ void reference(const __grid_constant__ RotaryReferenceParameters p) {
  const int heads = p.across_heads ? p.heads : 1;  // of a row
  const int token = int(thread_index()) / (p.heads / heads);
  if (token >= p.tokens) return;
  const i64 start = thread_index() * heads * p.head_dim;
  const Row row(p, start, heads * p.head_dim);
#pragma unroll 1
  for (int offset = 0; offset < heads * p.head_dim; offset += p.head_dim) {
    rotate_head(p, row, offset, token,
                (int(thread_index()) * heads + offset / p.head_dim) % p.heads);
  }
}

}  // namespace tilewright::kernel
