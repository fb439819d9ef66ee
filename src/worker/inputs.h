#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "libtorch/tensor.h"
#include "ops/arguments.h"

namespace tilewright::worker {

// How attention's values are drawn. Rotary's are always normal.
enum class InputKind : std::uint8_t {
  published,  // normal, times a whole number from 1 to 4
  normal,
  sharp,     // scores with a deviation of 64
  sink,      // the first key far above the rest
  spike,     // eight keys in the middle, far above the rest
  big_v,     // values near 1e15
  negative,  // every score far below 0
};

std::string_view kind_name(InputKind kind);

// The kinds whose values the dtype can hold.
std::vector<InputKind> input_kinds(DType dtype);

struct InputOptions {
  torch::Device device = torch::kCpu;
  InputKind kind = InputKind::published;
  bool fused_qkv = false;  // q, k and v are views into one buffer
  // Key lengths and padding masks hide next to nothing, so that a time compares with the plain
  // kernel's. Otherwise they are ragged, down to no keys at all.
  bool nearly_full = false;
  std::uint64_t seed = 0;
};

}  // namespace tilewright::worker
