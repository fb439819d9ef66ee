// How a head's channels are dealt to threads: in columns of two vectors, which hold whole pairs.
#pragma once

#include "rotary/config.cuh"

namespace tilewright::kernel {

template <bool kIsFloat>
struct Storage {
  using Type = u16;
};
template <>
struct Storage<true> {
  using Type = float;
};

template <bool kIsFloat, int kSize = kVector>
struct alignas(min(16, kSize*(kIsFloat ? 4 : 2))) Vector {
  typename Storage<kIsFloat>::Type at[kSize];
};
using Channels = Vector<kFp32>;

DEVICE float to_float(float value) { return value; }
DEVICE float to_float(u16 value) { return widen<kElement>(value); }
DEVICE void assign(float& to, float value) { to = value; }
DEVICE void assign(u16& to, float value) { to = narrow<kElement>(value, 0); }

// A value that is read once need not push the tables or the output from the caches.
DEVICE Channels read(const Channels* from) {
  const auto streamed = [&](auto bits) {
    bits = __ldcs(reinterpret_cast<const decltype(bits)*>(from));
    Channels values;
    memcpy(&values, &bits, sizeof values);
    return values;
  };
  if constexpr (kStreams && sizeof(Channels) == 16) return streamed(uint4{});
  if constexpr (kStreams && sizeof(Channels) == 8) return streamed(uint2{});
  return *from;
}

// Neighbouring columns have neighbouring vectors, so that a warp moves whole sectors. Columns past
// the rotating ones take the rest of the head.
struct Column {
  static constexpr int kRotating = kRotaryDim / kVector;
  static constexpr int kVectors = kHeadDim / kVector;
  static constexpr int kCopying = (kVectors + 1) / 2 - kRotating;

  DEVICE explicit Column(int index) : index(index), rotates(kCopying == 0 || index < kRotating) {
    const bool is_one_pair = kInterleaved && kVector == 1;
    first = !rotates ? kRotating + index : is_one_pair ? 2 * index : index;
    second = first + (!rotates ? kCopying : is_one_pair ? 1 : kRotating);
  }

  DEVICE void load(Channels (&both)[2], const char* head) const {
    both[0] = read(reinterpret_cast<const Channels*>(head) + first);
    if (has_second()) both[1] = read(reinterpret_cast<const Channels*>(head) + second);
  }

  DEVICE void store(const Channels (&both)[2], char* head) const {
    reinterpret_cast<Channels*>(head)[first] = both[0];
    if (has_second()) reinterpret_cast<Channels*>(head)[second] = both[1];
  }

  DEVICE bool has_second() const { return kVectors % 2 == 0 || second < kVectors; }

  int index;
  bool rotates;
  int first, second;  // vectors of the head
};

// From two vectors of adjacent pairs to the first and the second channels of their pairs.
template <bool kIsFloat>
DEVICE void deinterleave(Vector<kIsFloat> (&both)[2]) {
  const Vector<kIsFloat> old[2] = {both[0], both[1]};
#pragma unroll
  for (int i = 0; i < 2 * kVector; ++i) both[i % 2].at[i / 2] = old[i / kVector].at[i % kVector];
}

DEVICE void interleave(Channels (&both)[2]) {
  const Channels old[2] = {both[0], both[1]};
#pragma unroll
  for (int i = 0; i < 2 * kVector; ++i) both[i / kVector].at[i % kVector] = old[i % 2].at[i / 2];
}

}  // namespace tilewright::kernel
