#include "worker/tensors.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "ops/registry.h"
#include "worker/gpu.h"

namespace tilewright::worker {

static_assert(static_cast<int>(DType::boolean) == static_cast<int>(Type::boolean));

Type type_of(DType dtype) { return static_cast<Type>(dtype); }

TensorView view_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (tensor.type() > Type::fp8 || tensor.dim() > kMaxRank) {
    throw Error(ErrorKind::unsupported, "no kernel takes this tensor's dtype, or its rank of {}",
                tensor.dim());
  }
  TensorView view{tensor.data_ptr(), static_cast<DType>(tensor.type()), tensor.dim()};
  std::ranges::copy(tensor.size_span(), view.shape.begin());
  std::ranges::copy(tensor.stride_span(), view.strides.begin());
  return view;
}

torch::Device Tensors::device() const {
  const auto* const first = std::ranges::find_if(slots, &Tensor::defined);
  return first == slots.end() ? torch::kCpu : first->device();
}

Arguments Tensors::arguments() const {
  Arguments arguments{.scalars = scalars};
  std::ranges::transform(slots, arguments.tensors.begin(), view_of);
  return arguments;
}

Tensor clone_with_strides(const Tensor& tensor) {
  return torch::empty_strided(tensor.sizes(), tensor.strides(), tensor.options()).copy_(tensor);
}

Tensor poisoned_bytes(std::size_t count, torch::Device device) {
  return torch::full({static_cast<std::int64_t>(count)}, 0xff, {Type::uint8, device});
}

Tensors with_outputs(const Problem& problem, Tensors inputs) {
  for (const Buffer& buffer : find_op(problem.op).buffers(problem)) {
    if (!buffer.is_output) continue;
    Tensor& tensor = inputs[buffer.slot];
    tensor = tensor.defined() ? clone_with_strides(tensor)
                              : torch::full(buffer.shape, std::numeric_limits<double>::quiet_NaN(),
                                            {type_of(buffer.dtype), inputs.device()});
  }
  return inputs;
}

void launch(const Plan& plan, const Tensors& tensors) {
  const Arguments arguments = tensors.arguments();
  const Tensor scratch = poisoned_bytes(plan.scratch_bytes(arguments), tensors.device());
  plan.launch(arguments, scratch.data_ptr(), current_stream(tensors.device()));
}

}  // namespace tilewright::worker
