// Hopper's asynchronous matrix product: a warpgroup of four warps adds 64 x 16 by 16 x N to an
// accumulator.
#pragma once

#include "common/tile/shared_tile.cuh"

namespace tilewright::kernel {

// Where an operand lies in shared memory.
struct Descriptor {
  static constexpr u32 kAddressBits = 0x3fff;  // those above name the CTA within its cluster

  u32 low;
  bool is_swizzled = true;

  // Only a transposed operand steps from panel to panel by itself.
  template <int kRows, int kChannels>
  static DEVICE Descriptor of(const SharedTile<kRows, kChannels>* tiles, int index) {
    const u32 first = (shared_address(tiles) / 16 & kAddressBits) | tiles->kPanelBytes / 16 << 16;
    return {first + index * u32(sizeof(*tiles) / 16)};
  }

  // Rows of 16 bytes, one after another. Each serves as both halves of the product's depth.
  static DEVICE Descriptor of_chunks(u32 address) { return {address / 16 & kAddressBits, false}; }

  DEVICE Descriptor plus(int bytes) const { return {low + bytes / 16, is_swizzled}; }

  DEVICE u64 bits() const {
    constexpr u64 kEightRows = u64(8 * kPanelRowBytes / 16) << 32, kSwizzle128 = 1ULL << 62;
    return is_swizzled ? low | kEightRows | kSwizzle128 : low | u64(8) << 32;
  }
};

// A warpgroup gives up registers, or takes those that another has given up.
template <int kRegisters>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Comes between ordinary instructions on a register and a product that uses it.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for `result`, while the newest `kPending` groups of products may run on.
template <int kPending, class Result>
DEVICE void wgmma_wait(Result& result) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  fence_operand(result);
}

// Inline assembly numbers its operands in the text, so each width needs its own.
// clang-format off
#define EIGHT(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
                    "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_48 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_64 NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_80 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_112 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_128 NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_144 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_160 NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_176 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_192 NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_208 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NAMES_224 NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_240 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NAMES_256 NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define VALUES_16(d) EIGHT(d, 0)
#define VALUES_32(d) VALUES_16(d), EIGHT(d, 8)
#define VALUES_48(d) VALUES_32(d), EIGHT(d, 16)
#define VALUES_64(d) VALUES_48(d), EIGHT(d, 24)
#define VALUES_80(d) VALUES_64(d), EIGHT(d, 32)
#define VALUES_96(d) VALUES_80(d), EIGHT(d, 40)
#define VALUES_112(d) VALUES_96(d), EIGHT(d, 48)
#define VALUES_128(d) VALUES_112(d), EIGHT(d, 56)
#define VALUES_144(d) VALUES_128(d), EIGHT(d, 64)
#define VALUES_160(d) VALUES_144(d), EIGHT(d, 72)
#define VALUES_176(d) VALUES_160(d), EIGHT(d, 80)
#define VALUES_192(d) VALUES_176(d), EIGHT(d, 88)
#define VALUES_208(d) VALUES_192(d), EIGHT(d, 96)
#define VALUES_224(d) VALUES_208(d), EIGHT(d, 104)
#define VALUES_240(d) VALUES_224(d), EIGHT(d, 112)
#define VALUES_256(d) VALUES_240(d), EIGHT(d, 120)

#define PRODUCT(N, TYPE, ADDS, OPERANDS, ...)                                                \
  asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %" #ADDS ", 0;"                         \
               "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE               \
               " {" NAMES_##N "}, " OPERANDS "; }" : VALUES_##N(d) : "r"(u32(adds)), __VA_ARGS__)
#define TYPED_PRODUCT(N, ...) \
  if constexpr (kType == Half::fp16) PRODUCT(N, "f16", __VA_ARGS__); else PRODUCT(N, "bf16", __VA_ARGS__)

// d = a x b, or with `adds`, d += a x b. The arguments after N number the seven inputs.
#define DEFINE_WGMMA(N, I0, I1, I2, I3, I4, I5, I6)                                          \
  template <Half kType, bool kTransposed>                                                    \
  DEVICE void wgmma(Accumulator<N>& d, const u32 (&a)[4], Descriptor b, bool adds) {         \
    TYPED_PRODUCT(N, I0, "{%" #I1 ",%" #I2 ",%" #I3 ",%" #I4 "}, %" #I5 ", adds, 1, 1, %" #I6, \
                  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "n"(int(kTransposed))); \
  }                                                                                          \
  template <Half kType, bool kTransposed, bool kTransposedA = false>                         \
  DEVICE void wgmma(Accumulator<N>& d, Descriptor a, Descriptor b, bool adds) {              \
    TYPED_PRODUCT(N, I0, "%" #I1 ", %" #I2 ", adds, 1, 1, %" #I3 ", %" #I4,                  \
                  "l"(a.bits()), "l"(b.bits()), "n"(int(kTransposedA)), "n"(int(kTransposed))); \
  }

DEFINE_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
DEFINE_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
DEFINE_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
DEFINE_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
DEFINE_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
DEFINE_WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
DEFINE_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
DEFINE_WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace tilewright::kernel
