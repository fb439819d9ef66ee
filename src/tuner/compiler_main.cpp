// tilewright-compiler: runs NVRTC for the tuner. See compiler_process.h.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <tuple>

#include "tuner/compiler_process.h"

int main() {
  // Compiles fill every core, and the worker that feeds the GPU must not queue behind them.
  constexpr int kNiceness = 5;
  std::ignore = nice(kNiceness);
  // From 12.9, NVRTC starts the driver for a cache of its own, which is slow and would hide the
  // time of a compile.
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  try {
    tilewright::tuner::serve_compiles(tilewright::Channel::to_parent());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilewright-compiler: %s\n", error.what());
    return 2;
  }
}
