#include "ops/tensor_check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "core/error.h"

namespace tilewright {
namespace {

bool is_empty(const TensorView& tensor) {
  return std::ranges::count(std::span(tensor.shape).first(tensor.rank), 0) > 0;
}

}  // namespace

std::string describe_shape(std::span<const std::int64_t> shape) {
  std::string text;
  for (const std::int64_t size : shape) {
    text += (text.empty() ? "" : ", ") + (size == kAnySize ? "any" : std::to_string(size));
  }
  return "[" + text + "]";
}

void expect_tensor(std::string_view name, const TensorView& tensor, DType dtype,
                   std::span<const std::int64_t> shape, int alignment) {
  if (tensor.rank != std::ssize(shape)) {
    throw Error(ErrorKind::usage, "{} must have {} dimensions, not {}", name, shape.size(),
                tensor.rank);
  }
  const auto sizes = std::span(tensor.shape).first(shape.size());
  const auto fits = [](std::int64_t wanted, std::int64_t size) {
    return size >= 0 && size <= kMaxSize && (wanted == kAnySize || wanted == size);
  };
  if (!std::ranges::equal(shape, sizes, fits)) {
    throw Error(ErrorKind::usage, "{} must have the shape {}, each size at most {}, not [{}]", name,
                describe_shape(shape), kMaxSize, fmt::join(sizes, ", "));
  }
  if (tensor.dtype != dtype) {
    throw Error(ErrorKind::usage, "{} must be {}, not {}", name, dtype_name(dtype),
                dtype_name(tensor.dtype));
  }
  if (is_empty(tensor)) return;
  if (tensor.data == nullptr) throw Error(ErrorKind::usage, "{} is a null pointer", name);

  const int bytes = dtype_bytes(dtype);
  alignment = std::max(alignment, bytes);
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % alignment != 0) {
    throw Error(ErrorKind::usage, "{} must be aligned to {} bytes, but starts at {}", name,
                alignment, tensor.data);
  }
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const std::int64_t stride = tensor.strides.at(axis);
    if (sizes[axis] == 1) continue;
    if (axis == tensor.rank - 1) {
      if (stride != 1) {
        throw Error(ErrorKind::usage, "{} must have a last stride of 1, not {}", name, stride);
      }
    } else if (stride < 0 || stride % (alignment / bytes) != 0) {
      throw Error(ErrorKind::usage,
                  "stride {} of {} must be a multiple of {} elements and not negative, but is {}",
                  axis, name, alignment / bytes, stride);
    }
  }
}

float positive_float(std::string_view name, double given, double needed) {
  const auto narrowed = static_cast<float>(needed);
  if (!(given > 0) || !std::isnormal(narrowed)) {
    throw Error(ErrorKind::usage, "{} must be positive and within fp32's range, not {}", name,
                given);
  }
  return narrowed;
}

void expect_writable(std::string_view name, const TensorView& tensor) {
  if (is_empty(tensor)) return;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape.at(axis) > 1 && tensor.strides.at(axis) == 0) {
      throw Error(ErrorKind::usage, "{} is written, so its stride {} cannot be 0", name, axis);
    }
  }
}

void expect_apart(NamedTensor output, std::initializer_list<NamedTensor> others) {
  for (const NamedTensor& other : others) {
    if (other.tensor->data != output.tensor->data) continue;
    if (is_empty(*output.tensor) || is_empty(*other.tensor)) continue;
    throw Error(ErrorKind::usage, "{} is written, so it needs its own memory, but has that of {}",
                output.name, other.name);
  }
}

kernel::HeadScales head_scales(std::string_view name, const TensorView& tensor, int heads) {
  if (tensor.rank == 0) throw Error(ErrorKind::usage, "an FP8 cache needs {}", name);
  const bool is_shared = tensor.rank == 1 && tensor.shape[0] == 1;
  expect_tensor(name, tensor, DType::fp32, {is_shared ? 1 : heads});
  return {static_cast<const float*>(tensor.data), is_shared ? 0 : 1};
}

kernel::Elements elements_of(const TensorView& tensor) {
  static_assert(static_cast<int>(kernel::Type::fp8) == static_cast<int>(DType::fp8));
  return {tensor.data, static_cast<kernel::Type>(tensor.dtype)};
}

kernel::Rows rows_of(const TensorView& tensor) {
  const auto stride = [&](int axis_from_end) -> kernel::i64 {
    const int axis = tensor.rank - 1 - axis_from_end;
    // PyTorch lets an axis of size 1 have any stride.
    if (axis < 0 || tensor.shape.at(axis) == 1) return 0;
    return tensor.strides.at(axis) * dtype_bytes(tensor.dtype);
  };
  return {static_cast<char*>(tensor.data), stride(3), stride(2), stride(1)};
}

}  // namespace tilewright
