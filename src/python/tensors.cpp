#include "tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace tilewright::python {
namespace {

// Indexed by TwDType.
constexpr std::array<std::string_view, 7> kDTypes{"bf16",  "fp16", "fp32", "int32",
                                                  "int64", "bool", "fp8"};

std::span<const std::int64_t> shape_of(const TwTensor& view) {
  return std::span(view.shape).first(view.rank);
}

}  // namespace

TwTensor view_of_any(const Tensor& tensor) {
  const auto sizes = tensor.size_span();
  if (sizes.size() > TW_MAX_RANK) {
    refuse("a tensor must have at most {} dimensions, not {}", TW_MAX_RANK, sizes.size());
  }
  static_assert(torch::kCpu.index == TW_HOST);
  const torch::Type type = tensor.type();
  TwTensor view{
      .data = tensor.data_ptr(),
      .device = tensor.device().index,
      .dtype = static_cast<std::int32_t>(type <= torch::Type::fp8 ? type : torch::Type::boolean),
      .rank = static_cast<std::int32_t>(sizes.size()),
      .shape = {},
      .strides = {}};
  std::ranges::copy(sizes, view.shape);
  std::ranges::copy(tensor.stride_span(), view.strides);
  return view;
}

TwTensor view_of(std::string_view name, const Tensor& tensor) {
  if (tensor.dim() > TW_MAX_RANK) {
    refuse("{} must have at most 4 dimensions, not {}", name, tensor.dim());
  }
  const TwTensor view = view_of_any(tensor);
  if (view.dtype == TW_BOOL && tensor.type() != torch::Type::boolean) {
    refuse("{} has a dtype that no kernel takes; they take {}", name, fmt::join(kDTypes, ", "));
  }
  return view;
}

TwTensor with_an_axis(TwTensor view) {
  if (view.rank == 0) view.shape[view.rank++] = 1;
  return view;
}

void expect_rank(std::string_view name, const TwTensor& view, int rank, std::string_view axes) {
  if (view.rank == rank) return;
  refuse("{} must have the {} dimensions {}, but has the shape [{}]", name, rank, axes,
         fmt::join(shape_of(view), ", "));
}

void expect_gpu(std::string_view name, const TwTensor& view) {
  if (view.device == TW_HOST) refuse("{} must be on a CUDA device, not the CPU or another", name);
}

std::string_view dtype_name(std::int32_t dtype) { return kDTypes.at(dtype); }

TwTensor dense(TwTensor view) {
  std::int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.strides[axis] = stride;
    stride *= std::max<std::int64_t>(view.shape[axis], 1);
  }
  return view;
}

TwTensor dense_in_its_order(TwTensor view) {
  // From the innermost axis outwards. One that is expanded has no place of its own, and stays.
  std::array<int, TW_MAX_RANK> order{};
  for (int place = 0; place < view.rank; ++place) order.at(place) = view.rank - 1 - place;
  for (int inner = 1; inner < view.rank; ++inner) {
    for (int outer = inner + 1; outer < view.rank; ++outer) {
      const std::int64_t stride = view.strides[order.at(outer)];
      if (stride != 0 && stride < view.strides[order.at(inner)]) {
        std::swap(order.at(inner), order.at(outer));
      }
    }
  }
  std::int64_t stride = 1;
  for (const int axis : std::span(order).first(view.rank)) {
    view.strides[axis] = stride;
    stride *= std::max<std::int64_t>(view.shape[axis], 1);
  }
  return view;
}

TwTensor transposed(TwTensor view, int first, int second) {
  std::swap(view.shape[first], view.shape[second]);
  std::swap(view.strides[first], view.strides[second]);
  return view;
}

Tensor allocate(TwTensor& view) try {
  Tensor tensor = torch::empty_strided(shape_of(view), std::span(view.strides).first(view.rank),
                                       {static_cast<torch::Type>(view.dtype), {view.device}});
  view.data = tensor.data_ptr();
  return tensor;
} catch (const torch::Failure& failure) {
  // The stable ABI drops the type of PyTorch's exception. Programs look for these first words.
  throw std::runtime_error(fmt::format(
      "CUDA out of memory. tilewright could not allocate {} [{}] on GPU {}: {}",
      dtype_name(view.dtype), fmt::join(shape_of(view), ", "), view.device, failure.what()));
}

TwTensor Copies::readable(std::string_view name, const Tensor& tensor) {
  TwTensor view = view_of(name, tensor);
  expect_gpu(name, view);
  const int bytes = view.dtype == TW_BOOL ? 1 : 16;
  const int elements = bytes / (view.dtype >= TW_BOOL ? 1 : view.dtype == TW_FP32 ? 4 : 2);
  bool is_readable = reinterpret_cast<std::uintptr_t>(view.data) % bytes == 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    const std::int64_t stride = view.strides[axis];
    is_readable &=
        view.shape[axis] == 1 || (axis == view.rank - 1 ? stride == 1 : stride % elements == 0);
  }
  if (is_readable) return view;
  view = dense(view);
  copies_.emplace_back(allocate(view)).copy_(tensor);
  return view;
}

void* current_stream(int device) {
  void* stream = nullptr;
  torch::check(torch::cuda_abi().aoti_torch_get_current_cuda_stream(device, &stream),
               "reading the current stream");
  return stream;
}

}  // namespace tilewright::python
