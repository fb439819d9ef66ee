#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "check/parameters.cuh"
#include "cuda/kernel.h"
#include "ops/op.h"
#include "ops/tensor_check.h"

// What an op says of the check that a kernel must pass before its first use.
namespace tilewright {

// An element passes if |actual - expected| <= atol + rtol * |expected|.
struct ErrorLimit {
  double rtol = 0;
  double atol = 0;
  double span_l1 = 0;        // unless 0, the most relative L1 error in any 256 elements in a row
  double span_atol = 0;      // the mean error that such a span may have beyond that
  bool excuses_nan = false;  // where the reference has one
};

// An input whose layout and values are given, in the place of its buffer's.
struct HostTensor {
  TensorView view;  // but for its data
  std::vector<std::byte> bytes;
};

// The maps go by slot. An input in none of them is normal, or if it is not real, 0 or 1.
struct CheckCase {
  Problem problem;                                            // small, and served by the same cubin
  std::map<std::size_t, std::pair<double, double>> ranges{};  // [least, beyond)
  std::map<std::size_t, std::vector<int>> integers{};
  std::map<std::size_t, HostTensor> tensors{};
  std::map<std::size_t, std::vector<std::int64_t>> strides{};  // the first is the largest
  std::map<std::size_t, ErrorLimit> limits{};  // an output that is not here must be equal
  std::vector<std::size_t> inouts{};           // outputs that are inputs too
  std::array<double, Arguments::kMaxScalars> scalars{};
  std::optional<Problem> earlier{};  // its reference runs first, and its outputs are inputs here
};

// A plain kernel that takes a family's calls, on contiguous tensors.
struct ReferenceKernel {
  cuda::KernelSource source;
  std::function<std::unique_ptr<Plan>(const std::string& cubin)> load;
};

// kernel_templates/check/NAME.cuh
cuda::KernelSource check_source(const std::string& name, const Gpu& gpu,
                                const Prelude& prelude = {});

// One of the kernels in those files. The module must outlive it.
class CheckKernel {
 public:
  CheckKernel(const cuda::Module& module, const char* name);

  // With at least that many threads.
  void launch(std::int64_t threads, void* parameters, CUstream stream) const;

 private:
  cuda::PlainKernel kernel_;
};

// The reference of a built-in op: `launch` passes a call to the kernel of a check_source().
ReferenceKernel builtin_reference(
    cuda::KernelSource source,
    std::function<void(const CheckKernel&, const Arguments&, CUstream)> launch);

}  // namespace tilewright
