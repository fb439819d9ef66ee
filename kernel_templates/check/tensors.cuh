// Draws a check's inputs, and judges its outputs.
#include "check/elements.cuh"
#include "check/parameters.cuh"

namespace tilewright::kernel {

DEVICE u64 hash(u64 index, u64 seed) {
  return scramble((index + (seed << 40)) * 0x9e3779b97f4a7c15);
}

// The sum of four even draws is close enough to normal.
DEVICE float bell(u64 bits) {
  const auto part = [&](int which) { return int(bits >> 16 * which & 0xffff); };
  return float(part(0) + part(1) - part(2) - part(3)) * (1.7320508f / 65536);
}

extern "C" __global__ void fill(const __grid_constant__ FillParameters p) {
  const i64 index = thread_index();
  if (index >= p.count) return;
  const u64 bits = hash(index, p.seed);
  if (p.to.type == Type::fp8) return store_any(p.to, index, bell(bits));
  if (p.to.type <= Type::fp32) {
    const float even = round_to(p.to.type, p.least + p.width * float(int(bits >> 40)) * 0x1p-24f);
    store(p.to, index, p.is_normal ? bell(bits) : even < p.least + p.width ? even : p.least);
    return;
  }
  const i64 whole = p.first + i64(__umul64hi(bits, p.choices));
  if (p.to.type == Type::int32) static_cast<int*>(p.to.data)[index] = int(whole);
  if (p.to.type == Type::int64) static_cast<i64*>(p.to.data)[index] = whole;
  if (p.to.type == Type::boolean) static_cast<u8*>(p.to.data)[index] = whole != 0;
}

DEVICE i64 load_whole(Elements from, i64 index) {
  if (from.type == Type::int32) return static_cast<const int*>(from.data)[index];
  if (from.type == Type::int64) return static_cast<const i64*>(from.data)[index];
  return static_cast<const u8*>(from.data)[index];
}

extern "C" __global__ void compare(const __grid_constant__ CompareParameters p) {
  constexpr float kLargest = 0x1.fffffep127f;
  const i64 span = thread_index(), begin = span * CompareParameters::kSpan;
  bool passes = true;
  float errors = 0, sizes = 0;
#pragma unroll 1
  for (i64 i = begin; i < begin + CompareParameters::kSpan && i < p.count; ++i) {
    if (!is_real(p.actual.type)) {
      passes &= load_whole(p.actual, i) == load_whole(p.expected, i);
      continue;
    }
    // An infinity passes only where the same one is expected.
    const float actual = load_any(p.actual, i), expected = load_any(p.expected, i);
    if (p.excuses_nan && expected != expected) continue;
    const float error = actual == expected ? 0 : fabsf(actual - expected);
    const float size = fabsf(expected) <= kLargest ? fabsf(expected) : 0;
    passes &= error <= p.atol + p.rtol * size;
    errors += error, sizes += size;
  }
  const float allowed = p.span_l1 * sizes + p.span_atol * CompareParameters::kSpan;
  if (!passes || (p.span_l1 > 0 && errors > allowed)) *p.bad_span = u32(span) + 1;
}

}  // namespace tilewright::kernel
