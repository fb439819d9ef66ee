// Rotary embedding of q and k in one launch.
//
// A thread turns kVector pairs of one token in each of kHeadsAThread heads. It reads the tables
// once, and has all of its loads in flight before it uses the first.
#include "common/ptx.cuh"
#include "rotary/parameters.cuh"

namespace tilewright::kernel {

template <bool kIsFloat>
struct Storage {
  using Type = u16;
};
template <>
struct Storage<true> {
  using Type = float;
};

template <bool kIsFloat>
struct alignas(lesser(16, kVector*(kIsFloat ? 4 : 2))) Vector {
  typename Storage<kIsFloat>::Type at[kVector];
};
using Channels = Vector<kFp32>;
using Angles = Vector<kFp32Tables>;

// One rounding of a * b + c, on two 16-bit values at once.
DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (kFp16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

// The angles by which the first and the second channels of some pairs turn.
template <bool kIsFloat>
struct Turns {
  Vector<kIsFloat> cos[2], sin[2];
};

// Rounds each product and sum to 16 bits, as eager PyTorch does. All go through fma, since sm_80
// has no other bf16 arithmetic.
DEVICE void turn(Vector<false>& x, Vector<false>& y, const Turns<false>& by) {
  constexpr u32 kSigns = 0x80008000;  // also two minus zeros, which leave any product as it is
  constexpr u32 kOnes = kFp16 ? 0x3c003c00 : 0x3f803f80;
#pragma unroll
  for (int i = 0; i < kVector; i += 2) {
    const int next = lesser(i + 1, kVector - 1);
    const auto pair = [&](const Vector<false>& v) { return v.at[i] | u32(v.at[next]) << 16; };
    const auto product = [&](const auto& a, const auto& b) {
      return fma_pairs(pair(a), pair(b), kSigns);
    };
    const u32 new_x = fma_pairs(product(y, by.sin[0]), kOnes | kSigns, product(x, by.cos[0]));
    const u32 new_y = fma_pairs(product(y, by.cos[1]), kOnes, product(x, by.sin[1]));
    x.at[i] = new_x, x.at[next] = new_x >> 16;
    y.at[i] = new_y, y.at[next] = new_y >> 16;
  }
}

DEVICE float widen(float value) { return value; }
DEVICE void assign(float& to, float value) { to = value; }
DEVICE void assign(u16& to, float value) { to = narrow(value, 0); }

// With fp32 tables, products and sums are rounded to fp32, never fused, and the result once more.
DEVICE void turn(Channels& x, Channels& y, const Turns<true>& by) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const float a = widen(x.at[i]), b = widen(y.at[i]);
    assign(x.at[i], __fsub_rn(__fmul_rn(a, by.cos[0].at[i]), __fmul_rn(b, by.sin[0].at[i])));
    assign(y.at[i], __fadd_rn(__fmul_rn(a, by.sin[1].at[i]), __fmul_rn(b, by.cos[1].at[i])));
  }
}

// From two adjacent vectors to the first and the second channels of their pairs.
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

// A position outside the tables reads nothing, and gives NaN.
DEVICE Angles load_angles(const Rows& table, i64 position, int positions, int column) {
  if (kPositionIds && u64(position) >= positions) {
    Angles none;
    memset(&none, 0xff, sizeof(none));
    return none;
  }
  return reinterpret_cast<const Angles*>(table.at(0, position, 0))[column];
}

extern "C" __global__ __launch_bounds__(kThreads) void rotary(
    const __grid_constant__ RotaryParameters p) {
  constexpr int kTurning = kRotaryDim / kVector;
  constexpr int kVectors = kHeadDim / kVector;

  let_later_kernels_start();
  const u64 index = u64(blockIdx.x) * kThreads + threadIdx.x;
  const int flat_token = index / kThreadsAToken;
  if (flat_token >= p.tokens) return;
  const int batch = p.seq_len.quotient(flat_token), token = p.seq_len.remainder(flat_token);
  const u32 within = index % kThreadsAToken;
  const int column = within % kColumns, first_head = within / kColumns;

  // Columns past the turning ones copy the rest of the head, two vectors each.
  const bool turns = kColumns == kTurning || column < kTurning;
  const bool adjacent = kInterleaved || !turns;
  const int first = adjacent ? 2 * column : column;
  const int second = adjacent ? first + 1 : first + kTurning;
  const bool has_second = turns || second < kVectors;

  const auto for_each_head = [&](const Rows& q, const Rows& k, auto visit) {
#pragma unroll
    for (int i = 0; i < kHeadsAThread; ++i) {
      const int head = first_head + i * kHeadStep;
      if (head >= kHeads + kKvHeads) break;
      char* row = head < kHeads ? q.at(batch, token, head) : k.at(batch, token, head - kHeads);
      visit(i, reinterpret_cast<Channels*>(row));
    }
  };

  wait_for_earlier_kernels();
  Channels held[kHeadsAThread][2];
  for_each_head(p.q, p.k, [&](int i, const Channels* row) {
    held[i][0] = row[first];
    if (has_second) held[i][1] = row[second];
  });
  if (turns) {
    const i64 position =
        kPositionIds ? p.position_ids[batch * p.position_ids_stride + token] : token;
    const auto load = [&](Angles(&angles)[2], const Rows& table) {
      angles[0] = load_angles(table, position, p.positions, kWideTables ? first : column);
      angles[1] = kWideTables ? load_angles(table, position, p.positions, second) : angles[0];
      if (kWideTables && kInterleaved) deinterleave(angles);
    };
    Turns<kFp32Tables> by;
    load(by.cos, p.cos);
    load(by.sin, p.sin);
#pragma unroll
    for (auto& both : held) {
      if (kInterleaved) deinterleave(both);
      turn(both[0], both[1], by);
      if (kInterleaved) interleave(both);
    }
  }
  for_each_head(p.q_out, p.k_out, [&](int i, Channels* row) {
    row[first] = held[i][0];
    if (has_second) row[second] = held[i][1];
  });
}

}  // namespace tilewright::kernel
