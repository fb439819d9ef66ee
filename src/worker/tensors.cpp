#include "worker/tensors.h"

#include <ATen/ops/empty_strided.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "core/error.h"
#include "ops/registry.h"
#include "worker/gpu.h"

namespace tilewright::worker {
namespace {

using TypePair = std::pair<DType, at::ScalarType>;
constexpr std::array<TypePair, 6> kTypes{{{DType::bf16, at::kBFloat16},
                                          {DType::fp16, at::kHalf},
                                          {DType::fp32, at::kFloat},
                                          {DType::int32, at::kInt},
                                          {DType::int64, at::kLong},
                                          {DType::boolean, at::kBool}}};

}  // namespace

at::ScalarType scalar_type(DType dtype) {
  return std::ranges::find(kTypes, dtype, &TypePair::first)->second;
}

TensorView view_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const auto* type = std::ranges::find(kTypes, tensor.scalar_type(), &TypePair::second);
  if (type == kTypes.end() || tensor.dim() > kMaxRank) {
    throw Error(ErrorKind::unsupported, "no kernel takes a {} tensor of rank {}",
                c10::toString(tensor.scalar_type()), tensor.dim());
  }
  TensorView view{tensor.data_ptr(), type->first, static_cast<int>(tensor.dim())};
  std::ranges::copy(tensor.sizes(), view.shape.begin());
  std::ranges::copy(tensor.strides(), view.strides.begin());
  return view;
}

Arguments Tensors::arguments() const {
  Arguments arguments{.scalars = scalars};
  std::ranges::transform(slots, arguments.tensors.begin(), view_of);
  return arguments;
}

at::Tensor clone_with_strides(const at::Tensor& tensor) {
  return at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options()).copy_(tensor);
}

at::Tensor poisoned_bytes(std::size_t count, at::Device device) {
  return at::full({static_cast<std::int64_t>(count)}, 0xff, at::dtype(at::kByte).device(device));
}

Tensors with_outputs(const Problem& problem, Tensors inputs) {
  for (const Buffer& buffer : find_op(problem.op).buffers(problem)) {
    if (!buffer.is_output) continue;
    at::Tensor& tensor = inputs[buffer.slot];
    tensor = tensor.defined()
                 ? clone_with_strides(tensor)
                 : at::full(buffer.shape, std::numeric_limits<double>::quiet_NaN(),
                            at::dtype(scalar_type(buffer.dtype)).device(inputs.device()));
  }
  return inputs;
}

void launch(const Plan& plan, const Tensors& tensors) {
  const Arguments arguments = tensors.arguments();
  const at::Tensor scratch = poisoned_bytes(plan.scratch_bytes(arguments), tensors.device());
  plan.launch(arguments, scratch.data_ptr(), current_stream(tensors.device()));
}

}  // namespace tilewright::worker
