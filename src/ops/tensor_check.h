#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "common/base.cuh"
#include "ops/arguments.h"

// Checks of a call's arguments. They throw ErrorKind::usage, and allocate only then.
namespace tilewright {

inline constexpr std::int64_t kAnySize = -1;
inline constexpr std::int64_t kMaxSize = std::int64_t{1} << 30;

// Also requires a last stride of 1, a pointer unless the tensor is empty, and that the pointer and
// the other strides are multiples of `alignment` bytes.
void expect_tensor(std::string_view name, const TensorView& tensor, DType dtype,
                   std::initializer_list<std::int64_t> shape, int alignment = 1);

// Refuses an output that was expanded, whose elements would overwrite each other.
void expect_writable(std::string_view name, const TensorView& tensor);

// A checked [batch, token, head, channel] tensor, or one without the batch, as kernels take it.
kernel::Rows rows_of(const TensorView& tensor);

}  // namespace tilewright
