#pragma once

#include <chrono>
#include <filesystem>
#include <stop_token>

#include "core/messages.h"
#include "cuda/cubin_cache.h"

namespace tilewright::tuner {

struct CompileTimedOut : Error {
  explicit CompileTimedOut(std::chrono::milliseconds limit)
      : Error(ErrorKind::compile, "NVRTC did not finish in {} ms", limit.count()) {}
};

// Compiles what the cache lacks in a process of its own, since a thread that is stuck in NVRTC
// cannot be stopped. A CompilePool takes one of these.
struct CompilerProcess {
  std::filesystem::path program;  // tilewright-compiler
  cuda::CubinCache cache{};
  std::chrono::milliseconds limit{120'000};
  std::stop_token stop{};  // ends the compiles under way

  // Throws ErrorKind::compile if NVRTC refuses the source, crashes or hangs.
  cuda::Compiled operator()(const cuda::KernelSource& source) const;
};

// The child's side: compiles one source into the cache.
void serve_compile(const Channel& parent);

}  // namespace tilewright::tuner
