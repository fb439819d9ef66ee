#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <stop_token>

#include "core/messages.h"
#include "cuda/cubin_cache.h"

namespace tilewright::tuner {

struct CompileTimedOut : Error {
  explicit CompileTimedOut(std::chrono::milliseconds limit)
      : Error(ErrorKind::compile, "NVRTC did not finish in {} ms", limit.count()) {}
};

// A CompilePool's compiler. What the cache lacks goes to a child process, since a thread that is
// stuck in NVRTC cannot be stopped. Thread-safe; copies share their children.
class CompilerProcess {
 public:
  struct Settings {
    std::filesystem::path program;  // tilewright-compiler
    cuda::CubinCache cache{};
    std::chrono::milliseconds limit{120'000};
    std::stop_token stop{};  // ends the compiles under way
  };

  explicit CompilerProcess(Settings settings);

  // Throws ErrorKind::compile if NVRTC refuses the source, or crashes or hangs twice.
  cuda::Compiled operator()(const cuda::KernelSource& source) const;

 private:
  class Children;

  [[nodiscard]] cuda::Compiled attempt(const cuda::KernelSource& source, bool is_retry) const;

  Settings settings_;
  std::shared_ptr<Children> children_;
};

// The child's side: compiles sources into the cache until its parent leaves.
void serve_compiles(const Channel& parent);

}  // namespace tilewright::tuner
