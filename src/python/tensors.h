#pragma once

#include <fmt/core.h>
#include <tilewright/tilewright.h>

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "libtorch/tensor.h"

namespace tilewright::python {

using torch::Tensor;

// This thread's. Newer PyTorch raises a RuntimeError for it, and Python then asks what it was.
inline thread_local std::string last_refusal;

// Python sees a ValueError.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  last_refusal = fmt::format(format, std::forward<Args>(args)...);
  throw std::invalid_argument(last_refusal);
}

// `name` is for errors.
TwTensor view_of(std::string_view name, const Tensor& tensor);

// A dtype that the C API has no name for is given as bool.
TwTensor view_of_any(const Tensor& tensor);

// To the C API, a rank of 0 means absent.
TwTensor with_an_axis(TwTensor view);

// `axes` is for errors, as in "[batch, seq_len]".
void expect_rank(std::string_view name, const TwTensor& view, int rank, std::string_view axes);
void expect_gpu(std::string_view name, const TwTensor& view);

std::string_view dtype_name(std::int32_t dtype);

// Gives `view` the strides of a contiguous tensor.
TwTensor dense(TwTensor view);

// Closes the gaps, but keeps the order in memory of all axes but the last, as torch.empty_like
// does.
TwTensor dense_in_its_order(TwTensor view);

TwTensor transposed(TwTensor view, int first, int second);

// A new tensor with the device, dtype, shape and strides of `view`, which then points at it.
Tensor allocate(TwTensor& view);

// PyTorch takes any strides, so a drop-in copies what the kernels cannot read.
class Copies {
 public:
  // A view of the tensor, or of a copy that lives as long as this.
  TwTensor readable(std::string_view name, const Tensor& tensor);

 private:
  std::vector<Tensor> copies_;
};

// PyTorch's current stream.
void* current_stream(int device);

}  // namespace tilewright::python
