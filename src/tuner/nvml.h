#pragma once

#include <functional>

namespace tilewright::tuner {

struct CardState {
  unsigned long long clock_reasons = 0;  // NVML's bits for what holds the clocks down
  unsigned processes = 0;                // with a context on the card, or under MIG on our slice
};

using Probe = std::function<CardState()>;

// Reads a CUDA device's state through NVML, loaded on first use. What NVML cannot tell stays 0.
Probe nvml_probe(int ordinal);

}  // namespace tilewright::tuner
