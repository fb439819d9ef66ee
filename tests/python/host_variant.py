"""Compiles translated functions for the CPU, and runs them on every index of a small problem."""

import ctypes
import struct
import subprocess
from pathlib import Path

import torch

KERNELS = Path(__file__).resolve().parents[2] / "kernel_templates"
SHAPE = (2, 3, 7, 11)

# In the place of common/ptx/, and of CUDA's own functions.
PTX = """
#pragma once
using std::acos, std::asin, std::atan, std::atan2, std::cos, std::erf, std::exp, std::fabs,
    std::fmod, std::isinf, std::log, std::pow, std::rint, std::sin, std::sqrt, std::tanh;
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
namespace tilewright::kernel {
inline float exp2_fast(float x) { return std::exp2(x); }
inline float reciprocal_fast(float x) { return 1 / x; }
enum class Half { bf16, fp16 };
template <Half kType> u32 narrow(float x, float) {
  if (kType == Half::fp16) return std::bit_cast<u16>(_Float16(x));
  const u32 bits = std::bit_cast<u32>(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
template <Half kType> float widen(u16 bits) {
  if (kType == Half::fp16) return std::bit_cast<_Float16>(bits);
  return std::bit_cast<float>(u32(bits) << 16);
}
}
"""

RUNNER = """
using namespace tilewright_user;
template <class Function, bool kSlope>
void run(const Variant::Arguments& arguments, const int* at, float* scores, int n) {
  for (int i = 0; i < n; ++i, at += 4) {
    const auto row = Function::prepare({at[0], at[1], at[2]}, arguments);
    const Key<typename Function::Column> key{at[3], at[3] - at[3] % 4, at[3] % 4,
        Function::prepare_column({at[0], 0, 0}, at[3], arguments)};
    if constexpr (kSlope && Function::kChangesScores)
      scores[i] = Function::slope({scores[i], 1}, row, key, arguments);
    else if constexpr (kSlope)
      scores[i] = 1;
    else if constexpr (Function::kChangesScores)
      scores[i] = Function::score({scores[i], 1}, row, key, arguments);
    if constexpr (Function::kHidesKeys && !kSlope)
      if (!Function::is_visible(row, key, arguments)) scores[i] = -INFINITY;
  }
}
"""


def indexes(first=0):
    """[n, 4]. Queries and keys begin at `first`."""
    grid = torch.cartesian_prod(*map(torch.arange, SHAPE))
    return grid + torch.tensor([0, 0, first, first])


def as_one_file(translations):
    """Their structs are named Function0, Function1 and so on."""
    mark = "struct Function"
    parts = [translations[0].source.partition(mark)[0]]
    parts += [f"{mark}{i}{each.source.partition(mark)[2]}" for i, each in enumerate(translations)]
    body = "".join(parts)
    return f'#include "attention/variants/user.cuh"\nnamespace tilewright_user {{\n{body}}}\n'


def pack(translation):
    """As UserArguments."""
    scalars = b"".join(
        bytes(ctypes.c_double(x))
        + bytes(ctypes.c_float(x))
        + struct.pack("<i", int(x) if abs(x) <= 2**31 and x != 2**31 else 0)
        for x in translation.scalars
    )
    tensors = b"".join(
        struct.pack(
            "<Q6i6q", each.data_ptr(), *(*each.shape, *[1] * 6)[:6], *(*each.stride(), *[0] * 6)[:6]
        )
        for each in translation.tensors
    )
    return scalars.ljust(64 * 16, b"\0") + tensors.ljust(16 * 80, b"\0")


def run(translations, scores, at, folder, slope=False):
    """Gives each one's scores, with minus infinity where it hides a key; or else its slopes."""
    stand_ins = folder / "common" / "ptx"
    stand_ins.mkdir(parents=True, exist_ok=True)
    (stand_ins / "convert.cuh").write_text(PTX)
    (stand_ins / "basic.cuh").write_text("")
    source = "#include <bit>\n#include <cmath>\n#define DEVICE inline\n"
    source += as_one_file(translations) + RUNNER
    for i in range(len(translations)):
        source += f'extern "C" {{ auto run{i} = run<Function{i}, {slope:d}>; }}\n'
    library = folder / f"{len(list(folder.iterdir()))}.so"
    flags = ["-std=c++20", "-shared", "-fPIC", "-fsanitize=undefined", "-fno-sanitize-recover"]
    subprocess.run(
        ["c++", *flags, f"-I{folder}", f"-I{KERNELS}", "-x", "c++", "-", "-o", library],
        input=source.encode(),
        check=True,
    )
    loaded = ctypes.CDLL(str(library))
    kind = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
    at = at.int().contiguous()
    results = [scores.clone() for _ in translations]
    for i, (translation, result) in enumerate(zip(translations, results, strict=True)):
        function = kind(ctypes.c_void_p.in_dll(loaded, f"run{i}").value)
        function(pack(translation), at.data_ptr(), result.data_ptr(), len(at))
    return results
