#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "common/base.cuh"
#include "ops/arguments.h"

// Checks of a call's arguments. They throw ErrorKind::usage, and allocate only then.
namespace tilewright {

inline constexpr std::int64_t kAnySize = -1;
inline constexpr std::int64_t kMaxSize = std::int64_t{1} << 30;

// "[2, any, 64]"
std::string describe_shape(std::span<const std::int64_t> shape);

// Also requires a last stride of 1, a pointer unless the tensor is empty, and that the pointer and
// the other strides are multiples of `alignment` bytes.
void expect_tensor(std::string_view name, const TensorView& tensor, DType dtype,
                   std::span<const std::int64_t> shape, int alignment = 1);
inline void expect_tensor(std::string_view name, const TensorView& tensor, DType dtype,
                          std::initializer_list<std::int64_t> shape, int alignment = 1) {
  expect_tensor(name, tensor, dtype, std::span(shape), alignment);
}

// Of a tensor that has not been checked: within the limits, whatever it holds.
inline std::int64_t size_at(const TensorView& tensor, std::size_t axis) {
  return std::clamp<std::int64_t>(tensor.shape[axis], 0, kMaxSize);
}

// `needed` is what a kernel takes for the user's `given`. Both must be positive.
float positive_float(std::string_view name, double given, double needed);

// Refuses an output that was expanded, whose elements would overwrite each other.
void expect_writable(std::string_view name, const TensorView& tensor);

struct NamedTensor {
  std::string_view name;
  const TensorView* tensor;
};

// Refuses an output that starts where another tensor of the call does. Ranges are not compared:
// those of one fused buffer's slices overlap though their elements do not.
void expect_apart(NamedTensor output, std::initializer_list<NamedTensor> others);

// A checked [batch, token, head, channel] tensor, or one without the batch, as kernels take it.
kernel::Rows rows_of(const TensorView& tensor);

// fp32 [1], or [heads].
kernel::HeadScales head_scales(std::string_view name, const TensorView& tensor, int heads);

kernel::Elements elements_of(const TensorView& tensor);

}  // namespace tilewright
