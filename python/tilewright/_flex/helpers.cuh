// PyTorch's operations, where C++ means something else. This begins each translated variant.

// A negative index counts from the end.
template <class Int>
DEVICE Int from_end(const Tensor& tensor, int axis, Int index) {
  return index < 0 ? index + tensor.sizes[axis] : index;
}

DEVICE i64 joined(int high, int low) { return u64(u32(high)) << 32 | u32(low); }

// Its relative error is below 4e-6, in two thirds of the library's instructions.
DEVICE float hyperbolic_tangent(float x) {
  const float far = fmaf(reciprocal_fast(1 + exp2_fast(2.88539008F * x)), -2, 1);
  return fabs(x) < 0.0625F ? x * (1 - x * x * (1.0F / 3)) : far;
}

DEVICE double hyperbolic_tangent(double x) { return tanh(x); }

template <Half kType>
DEVICE float rounded(float x) {
  return widen<kType>(u16(narrow<kType>(x, x)));
}

// Both pass a NaN on.
template <class T>
DEVICE T least(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
DEVICE T greatest(T a, T b) {
  return a > b || a != a ? a : b;
}

// Division rounds down, so a remainder has the divisor's sign.
template <class Int>
DEVICE Int floor_quotient(Int a, Int b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T>
DEVICE T with_sign_of(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

template <class Float>
DEVICE Float float_floor_quotient(Float a, Float b) {
  return b == 0 ? a / b : rint((a - with_sign_of(fmod(a, b), b)) / b);
}

DEVICE i64 shifted_left(i64 a, i64 count) { return u64(count) > 63 ? 0 : u64(a) << count; }

template <class Int>
DEVICE Int shifted_right(Int a, Int count) {
  constexpr int kLast = 8 * sizeof(Int) - 1;
  return a >> (count < 0 || count > kLast ? kLast : count);
}

DEVICE i64 integer_power(i64 base, i64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  u64 result = 1, square = base;
  for (u64 bits = exponent; bits != 0; bits /= 2, square *= square) {
    if (bits % 2 != 0) result *= square;
  }
  return result;
}
