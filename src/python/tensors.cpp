#include "tensors.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace tilewright::python {
namespace {

struct DTypeEntry {
  std::string_view name;
  std::int32_t torch_code;
};

// Indexed by TwDType.
const std::array<DTypeEntry, 6>& dtypes() {
  static const std::array<DTypeEntry, 6> table{{{"bf16", aoti_torch_dtype_bfloat16()},
                                                {"fp16", aoti_torch_dtype_float16()},
                                                {"fp32", aoti_torch_dtype_float32()},
                                                {"int32", aoti_torch_dtype_int32()},
                                                {"int64", aoti_torch_dtype_int64()},
                                                {"bool", aoti_torch_dtype_bool()}}};
  return table;
}

std::span<const std::int64_t> shape_of(const TwTensor& view) {
  return std::span(view.shape).first(view.rank);
}

using GetStream = AOTITorchError (*)(std::int32_t, void**);

// Found at run time, so that the package also imports on a PyTorch without CUDA.
GetStream find_get_stream() {
  void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* function = library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
  if (function == nullptr) throw std::runtime_error("tilewright needs a PyTorch built for CUDA");
  return reinterpret_cast<GetStream>(function);
}

}  // namespace

TwTensor view_of(std::string_view name, const Tensor& tensor) {
  std::int32_t code = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  const auto* const dtype = std::ranges::find(dtypes(), code, &DTypeEntry::torch_code);
  if (dtype == dtypes().end()) {
    refuse("{} has the dtype {}, which no kernel takes", name,
           torch::headeronly::toString(tensor.scalar_type()));
  }
  const auto sizes = tensor.sizes();
  if (sizes.size() > TW_MAX_RANK) {
    refuse("{} must have at most 4 dimensions, not {}", name, sizes.size());
  }
  TwTensor view{.data = tensor.data_ptr(),
                .device = tensor.is_cuda() ? tensor.get_device_index() : TW_HOST,
                .dtype = static_cast<std::int32_t>(dtype - dtypes().begin()),
                .rank = static_cast<std::int32_t>(sizes.size()),
                .shape = {},
                .strides = {}};
  std::ranges::copy(sizes, view.shape);
  std::ranges::copy(tensor.strides(), view.strides);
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

std::string_view dtype_name(std::int32_t dtype) { return dtypes().at(dtype).name; }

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

Tensor allocate(TwTensor& view) {
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(view.rank, view.shape, view.strides,
                               dtypes().at(view.dtype).torch_code, aoti_torch_device_type_cuda(),
                               view.device, &handle) != AOTI_TORCH_SUCCESS) {
    // The stable ABI logs PyTorch's exception and drops it. Programs look for these first words.
    throw std::runtime_error(fmt::format(
        "CUDA out of memory. tilewright could not allocate {} [{}] on GPU {}; PyTorch logged why",
        dtype_name(view.dtype), fmt::join(shape_of(view), ", "), view.device));
  }
  Tensor tensor(handle);
  view.data = tensor.data_ptr();
  return tensor;
}

TwTensor Copies::readable(std::string_view name, const Tensor& tensor) {
  TwTensor view = view_of(name, tensor);
  expect_gpu(name, view);
  const int bytes = view.dtype == TW_BOOL ? 1 : 16;
  const int elements = view.dtype == TW_BOOL ? 1 : bytes / (view.dtype == TW_FP32 ? 4 : 2);
  bool is_readable = reinterpret_cast<std::uintptr_t>(view.data) % bytes == 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    const std::int64_t stride = view.strides[axis];
    is_readable &=
        view.shape[axis] == 1 || (axis == view.rank - 1 ? stride == 1 : stride % elements == 0);
  }
  if (is_readable) return view;
  view = dense(view);
  copies_.push_back(allocate(view));
  TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(copies_.back().get(), tensor.get(), 0));
  return view;
}

void* current_stream(int device) {
  static const GetStream get_stream = find_get_stream();
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(get_stream(device, &stream));
  return stream;
}

}  // namespace tilewright::python
