#pragma once

#include <cuda.h>

#include <cstddef>
#include <span>
#include <vector>

namespace tilewright::cuda {

// A stream and memory in the current context, for a moment's work. It waits for no other stream.
class Workspace {
 public:
  Workspace();
  Workspace(Workspace&&) = delete;
  ~Workspace();

  [[nodiscard]] CUstream stream() const { return stream_; }

  // With every bit set: NaN in each floating-point type. It is freed with the workspace.
  void* poisoned(std::size_t bytes);

  void upload(void* to, std::span<const std::byte> from) const;
  // These two wait for the stream.
  void download(std::span<std::byte> to, const void* from) const;
  void finish() const;

 private:
  CUstream stream_ = nullptr;
  std::vector<CUdeviceptr> pooled_, plain_;
};

}  // namespace tilewright::cuda
