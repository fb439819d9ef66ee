// Types and integer arithmetic. The host compiles this file too.
#pragma once

#ifdef __CUDACC_RTC__
#define DEVICE __device__ __forceinline__
#define PORTABLE DEVICE
#else
#define PORTABLE inline
#endif

namespace tilewright::kernel {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

PORTABLE constexpr int min(int a, int b) { return a < b ? a : b; }
PORTABLE constexpr int max(int a, int b) { return a > b ? a : b; }
PORTABLE constexpr int ceil_div(int n, int d) { return (u32(n) + u32(d) - 1) / u32(d); }

PORTABLE constexpr int gcd(int a, int b) { return b == 0 ? a : gcd(b, a % b); }

// [begin, end)
struct Span {
  int begin, end;

  PORTABLE bool empty() const { return begin >= end; }
  PORTABLE bool holds(int index) const { return index >= begin && index < end; }
};

PORTABLE Span overlap(Span a, Span b) { return {max(a.begin, b.begin), min(a.end, b.end)}; }

// Divides numbers below 2^31 with a multiplication and a shift. A GPU has no divide instruction.
struct Divisor {
  int value;
  u32 multiplier;
  int shift;

  static PORTABLE Divisor of(int value) {
    int shift = 0;
    while ((1LL << shift) < value) ++shift;
    return {value, u32((((1ULL << shift) - value) << 32) / value + 1), shift};
  }

  PORTABLE int quotient(int n) const { return (u32(u64(u32(n)) * multiplier >> 32) + n) >> shift; }
  PORTABLE int remainder(int n) const { return n - quotient(n) * value; }
};

// A [batch, token, head, channel] tensor. Strides are in bytes.
struct Rows {
  char* data;
  i64 batch_stride, token_stride, head_stride;

  PORTABLE char* at(int batch, int token, int head) const {
    return data + batch * batch_stride + token * token_stride + head * head_stride;
  }
};

// A [batch, head, row, column] tensor. Strides are in bytes, and 0 along an axis that is broadcast.
struct Matrices {
  char* data;
  i64 batch_stride, head_stride, row_stride, column_stride;

  PORTABLE char* at(int batch, int head, int row, int column = 0) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride +
           column * column_stride;
  }
};

// A factor for each head, or with a stride of 0, one for all. Without data it is 1.
struct HeadScales {
  const float* data;
  int stride;

  PORTABLE float of(int head) const { return data == nullptr ? 1 : data[head * stride]; }
};

// SplitMix64's output function: each bit of the result depends on all of these.
PORTABLE u64 scramble(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// The driver's description of a tensor, for TMA.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// Numbered as the host's dtypes.
enum class Type : int { bf16, fp16, fp32, int32, int64, boolean, fp8 };

// An array whose type is known only at run time. See elements.cuh.
struct Elements {
  void* data;
  Type type;
};

}  // namespace tilewright::kernel
