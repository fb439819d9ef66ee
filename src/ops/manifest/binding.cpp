#include "ops/manifest/binding.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "core/error.h"
#include "ops/tensor_check.h"

namespace tilewright::manifest {
namespace {

// A double holds every whole number up to this.
constexpr std::int64_t kMostExact = std::int64_t{1} << 53;

// An axis whose stride the kernel is not given must follow from the one after it.
void check_strides(const Tensor& declared, const TensorView& tensor, int unit) {
  std::int64_t dense = 1;
  for (std::size_t axis = tensor.rank; axis-- > 0;) {
    const std::int64_t size = tensor.shape[axis];
    const std::int64_t stride = size > 1 || declared.strided[axis] ? tensor.strides[axis] : dense;
    const bool is_last = std::cmp_equal(axis + 1, tensor.rank);
    if (declared.strided[axis] && size > 1 && stride != dense &&
        (stride < 0 || (!is_last && stride % unit != 0))) {
      throw Error(ErrorKind::usage,
                  "stride {} of {} must be a multiple of {} and not negative, but is {}", axis,
                  declared.name, is_last ? 1 : unit, stride);
    }
    if ((!declared.strided[axis] && stride != dense) ||
        __builtin_mul_overflow(stride, size, &dense)) {
      throw Error(ErrorKind::usage, "{} must be contiguous, but its stride {} is {}", declared.name,
                  axis, stride);
    }
  }
  if (declared.role != Role::input) expect_writable(declared.name, tensor);
}

}  // namespace

Binding::Binding(const Manifest& manifest, const Problem& problem)
    : manifest_(&manifest), places_(manifest.sizes.size(), {Arguments::kMaxTensors, 0}) {
  const Parameters constants = manifest.constants(problem);
  for (const Tensor& tensor : manifest.tensors) {
    const std::size_t slot = tensors_.size();
    Expected& expected = tensors_.emplace_back(Expected{manifest.dtype_of(tensor, problem), {}});
    for (const Formula& length : tensor.shape) {
      for (std::size_t i = 0; i < places_.size(); ++i) {
        if (places_[i].slot > slot && length.is_just(manifest.sizes[i])) {
          places_[i] = {slot, expected.shape.size()};
        }
      }
      expected.shape.push_back(length.bound(constants, manifest.sizes));
    }
  }
  for (const Scalar& scalar : manifest.scalars) {
    scalars_.push_back(scalar.value ? std::optional(scalar.value->bound(constants, manifest.sizes))
                                    : std::nullopt);
  }
}

SizeValues Binding::sizes_of(const Arguments& arguments) const {
  SizeValues sizes{};
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const auto& [slot, axis] = places_[i];
    sizes[i] = std::clamp<std::int64_t>(arguments.tensors[slot].shape[axis], 0, kMaxSize);
  }
  return sizes;
}

SizeValues Binding::check(const Arguments& arguments) const {
  // Ranks first: a size that was read from the wrong axis would put the blame on another tensor.
  for (std::size_t slot = 0; slot < tensors_.size(); ++slot) {
    if (arguments.tensors[slot].rank == std::ssize(tensors_[slot].shape)) continue;
    throw Error(ErrorKind::usage, "{} must have {} dimensions, not {}",
                manifest_->tensors[slot].name, tensors_[slot].shape.size(),
                arguments.tensors[slot].rank);
  }
  const SizeValues sizes = sizes_of(arguments);
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Key& key = manifest_->keys[i];
    if (sizes[i] == 0 || (sizes[i] >= key.least && sizes[i] <= key.most)) continue;
    throw Error(ErrorKind::usage, "{} must be from {} to {}, but is {} in {}", key.name, key.least,
                key.most, sizes[i], manifest_->tensors[places_[i].slot].name);
  }
  for (std::size_t slot = 0; slot < tensors_.size(); ++slot) {
    check_tensor(slot, arguments.tensors[slot], sizes);
  }
  for (std::size_t i = 0; i < scalars_.size(); ++i) (void)number_of(i, arguments, sizes);
  return sizes;
}

void Binding::check_tensor(std::size_t slot, const TensorView& tensor,
                           const SizeValues& sizes) const {
  const Tensor& declared = manifest_->tensors[slot];
  const auto& [dtype, formulas] = tensors_[slot];
  const std::size_t rank = formulas.size();
  std::array<std::int64_t, kMaxRank> lengths{};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    lengths[axis] = formulas[axis].within(0, kMaxSize, sizes);
  }
  const auto shape = std::span(lengths).first(rank);
  if (const auto given = std::span(tensor.shape).first(rank); !std::ranges::equal(shape, given)) {
    throw Error(ErrorKind::usage, "{} must have the shape [{}], not [{}]", declared.name,
                fmt::join(shape, ", "), fmt::join(given, ", "));
  }
  if (tensor.dtype != dtype) {
    throw Error(ErrorKind::usage, "{} must be {}, not {}", declared.name, dtype_name(dtype),
                dtype_name(tensor.dtype));
  }
  if (std::ranges::count(shape, 0) > 0) return;
  const int alignment = std::max(declared.alignment, dtype_bytes(dtype));
  if (tensor.data == nullptr || reinterpret_cast<std::uintptr_t>(tensor.data) % alignment != 0) {
    throw Error(ErrorKind::usage, "{} must be memory aligned to {} bytes, but starts at {}",
                declared.name, alignment, tensor.data);
  }
  check_strides(declared, tensor, alignment / dtype_bytes(dtype));
}

double Binding::number_of(std::size_t scalar, const Arguments& arguments,
                          const SizeValues& sizes) const {
  const Scalar& declared = manifest_->scalars[scalar];
  const std::int64_t most = declared.dtype == DType::int32 ? INT32_MAX : kMostExact;
  if (const std::optional<Formula>& formula = scalars_[scalar]) {
    return static_cast<double>(formula->within(-most - 1, most, sizes));
  }
  if (const std::optional<Axis>& of = declared.stride_of) {
    return static_cast<double>(arguments.tensors[of->slot].strides[of->axis]);
  }
  const double given = arguments.scalars[declared.slot];
  const bool fits = given == std::trunc(given) && given >= static_cast<double>(-most - 1) &&
                    given <= static_cast<double>(most);
  if (declared.dtype != DType::fp32 && !fits) {
    throw Error(ErrorKind::usage, "{} must be a whole number that fits {}, not {}", declared.name,
                dtype_name(declared.dtype), given);
  }
  return given;
}

Binding::Packed::Packed(const Binding& binding, const Arguments& arguments,
                        const SizeValues& sizes) {
  const Manifest& manifest = *binding.manifest_;
  for (std::size_t i = 0; i < manifest.arguments.size(); ++i) {
    const auto put = [&](auto value) { std::memcpy(&values_[i], &value, sizeof value); };
    addresses_[i] = &values_[i];
    const auto& [is_tensor, index] = manifest.arguments[i];
    if (is_tensor) {
      put(arguments.tensors[index].data);
      continue;
    }
    const double number = binding.number_of(index, arguments, sizes);
    const DType dtype = manifest.scalars[index].dtype;
    if (dtype == DType::fp32) put(static_cast<float>(number));
    if (dtype == DType::int32) put(static_cast<std::int32_t>(number));
    if (dtype == DType::int64) put(static_cast<std::int64_t>(number));
  }
}

}  // namespace tilewright::manifest
