#pragma once

#include <cuda.h>

#include <array>
#include <memory>
#include <string>

#include "core/gpu.h"

namespace tilewright::cuda {

// A cubin, whose kernels run in any context of the device that is current when they are looked up.
class Module {
 public:
  explicit Module(const std::string& cubin);

  [[nodiscard]] CUlibrary handle() const { return module_.get(); }

 private:
  struct Unload {
    void operator()(CUlibrary module) const;
  };
  std::unique_ptr<CUlib_st, Unload> module_;
};

struct BlockShape {
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  bool starts_early = true;  // it has something to set up while the kernel before it ends
};

// A function of a module, which must outlive it. It takes one struct, by value.
//
// From sm_90 on it may start early, before the kernel ahead of it in the stream has ended, and so
// must call wait_for_earlier_kernels() before it touches global memory.
class Kernel {
 public:
  Kernel(const Module& module, const char* name, BlockShape shape, const Gpu& gpu);

  // How many blocks the GPU runs at once.
  [[nodiscard]] int resident_blocks() const { return resident_blocks_; }

  void launch(int blocks, void* parameters, CUstream stream) const;

 private:
  CUfunction function_ = nullptr;
  BlockShape shape_;
  bool starts_early_;
  int resident_blocks_ = 0;
};

using Dimensions = std::array<unsigned, 3>;

// A function of a module, which must outlive it, launched as <<<grid, block, shared_bytes>>> would.
class PlainKernel {
 public:
  PlainKernel(const Module& module, const char* name, Dimensions block, int shared_bytes);

  // `parameters` points to each argument.
  void launch(Dimensions grid, void** parameters, CUstream stream) const;

 private:
  CUfunction function_;
  Dimensions block_;
  int shared_bytes_;
};

}  // namespace tilewright::cuda
