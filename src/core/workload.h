#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/names.h"
#include "core/problem.h"

namespace tilewright {

enum class Layout : std::uint8_t {
  contiguous,
  fused_qkv,  // the inputs are views of one [batch, tokens, 3, heads, head_dim] buffer
};
constexpr std::array<std::string_view, 2> names_of(Layout) { return {"contiguous", "fused_qkv"}; }

enum class Load : std::uint8_t {
  burst,      // timed on a rested card
  sustained,  // timed once its own load has brought the card to its power cap
};
constexpr std::array<std::string_view, 2> names_of(Load) { return {"burst", "sustained"}; }

// How a problem is measured. No part of its key.
struct Conditions {
  Layout layout = Layout::contiguous;
  Load load = Load::burst;
  std::int64_t seed = 0;
  // Of 0.1.0's device times. Their calls had no ordinary kernel between them, so they are shorter.
  bool is_back_to_back = false;

  bool operator==(const Conditions&) const = default;
};

struct Workload {
  std::string name;
  Problem problem;
  Conditions conditions{};

  bool operator==(const Workload&) const = default;
};

}  // namespace tilewright
