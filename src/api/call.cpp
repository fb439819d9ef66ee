#include "api/call.h"

#include <algorithm>

#include "core/error.h"
#include "cuda/context.h"
#include "ops/manifest/inference.h"
#include "runtime/problem_text.h"

namespace tilewright::api {
namespace {

template <class Public, class Inner>
constexpr bool same(Public outside, Inner inside) {
  return static_cast<int>(outside) == static_cast<int>(inside);
}

// The public numbers are frozen, and are passed on as they are.
static_assert(same(TW_BF16, DType::bf16) && same(TW_FP16, DType::fp16) &&
              same(TW_FP32, DType::fp32) && same(TW_INT32, DType::int32) &&
              same(TW_INT64, DType::int64) && same(TW_BOOL, DType::boolean) &&
              same(TW_FP8, DType::fp8));
static_assert(kMaxRank <= TW_MAX_RANK);

void check_array(const char* name, const void* first, std::size_t count, std::size_t most) {
  if (count > most) {
    throw Error(ErrorKind::usage, "a call has at most {} {}, not {}", most, name, count);
  }
  if (count > 0 && first == nullptr) {
    throw Error(ErrorKind::usage, "{} is a null pointer, but its count is {}", name, count);
  }
}

void check_tensor(const Signature& signature, std::size_t slot, const TwTensor& tensor) {
  const std::string& name = signature.tensor_names[slot];
  if (name.empty()) {
    throw Error(ErrorKind::usage, "'{}' takes no tensor in slot {}; is a key missing?",
                signature.family, slot);
  }
  if (tensor.dtype < 0 || tensor.dtype > TW_FP8) {
    throw Error(ErrorKind::usage, "{} must have a TwDType, from 0 to {}, not {}", name, int{TW_FP8},
                tensor.dtype);
  }
  int device = tensor.device;
  if (signature.checks_pointers && device == signature.device && tensor.data != nullptr) {
    device = cuda::device_of_pointer(tensor.data, signature.device).value_or(TW_HOST);
  }
  if (device != signature.device) {
    throw Error(ErrorKind::usage, "{} must be on device {}, not on {}", name, signature.device,
                device == TW_HOST ? "the host" : fmt::format("device {}", device));
  }
}

}  // namespace

Arguments read_call(const Signature& signature, const TwArguments* given) {
  if (given == nullptr) throw Error(ErrorKind::usage, "arguments is a null pointer");
  check_array("tensors", given->tensors, given->tensor_count, Arguments::kMaxTensors);
  check_array("scalars", given->scalars, given->scalar_count, Arguments::kMaxScalars);
  Arguments arguments;
  for (std::size_t slot = 0; slot < given->tensor_count; ++slot) {
    const TwTensor& tensor = given->tensors[slot];
    if (tensor.rank == 0) continue;
    check_tensor(signature, slot, tensor);
    // The op refuses a rank beyond its own before it reads a size.
    TensorView& view = arguments.tensors[slot];
    view.data = tensor.data;
    view.dtype = static_cast<DType>(tensor.dtype);
    view.rank = tensor.rank;
    std::copy_n(tensor.shape, kMaxRank, view.shape.begin());
    std::copy_n(tensor.strides, kMaxRank, view.strides.begin());
  }
  std::copy_n(given->scalars, given->scalar_count, arguments.scalars.begin());
  return arguments;
}

Problem infer_call(const char* op, TwTensor* tensors, std::size_t count) {
  const Problem typed = typed_problem(op);
  const manifest::ManifestOp& own = manifest::find_or_read(typed.op);
  const std::vector<manifest::Tensor>& declared = own.manifest().tensors;
  if (count != declared.size() || tensors == nullptr) {
    throw Error(ErrorKind::usage, "{} has {} tensors, not {}", typed.op, declared.size(),
                tensors == nullptr ? 0 : count);
  }
  const auto is_output = [&](std::size_t slot) {
    return declared[slot].role == manifest::Role::output;
  };
  Signature signature{typed.op, {}, TW_HOST, false};
  for (std::size_t slot = count; slot-- > 0;) {
    signature.tensor_names.at(slot) = declared[slot].name;
    if (is_output(slot)) {
      tensors[slot] = {};
    } else {
      signature.device = tensors[slot].device;
    }
  }
  const TwArguments given{tensors, count, nullptr, 0};
  Arguments arguments = read_call(signature, &given);
  Problem family = manifest::infer_call(own, typed.values, arguments);
  for (std::size_t slot = 0; slot < count; ++slot) {
    if (!is_output(slot)) continue;
    const TensorView& view = arguments.tensors.at(slot);
    tensors[slot] = {
        nullptr, signature.device, static_cast<std::int32_t>(view.dtype), view.rank, {}, {}};
    std::ranges::copy(view.shape, tensors[slot].shape);
    std::ranges::copy(view.strides, tensors[slot].strides);
  }
  return family;
}

}  // namespace tilewright::api
