// tilewright-compiler: one NVRTC compile for the tuner. See compiler_process.h.

#include <unistd.h>

#include <cstdio>
#include <tuple>

#include "tuner/compiler_process.h"

int main() {
  // Compiles fill every core, and the worker that feeds the GPU must not queue behind them.
  constexpr int kNiceness = 5;
  std::ignore = nice(kNiceness);
  try {
    tilewright::tuner::serve_compile(tilewright::Channel::to_parent());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilewright-compiler: %s\n", error.what());
    return 2;
  }
}
