#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "libtorch/abi.h"

namespace tilewright::torch {

// The first seven are numbered as the C API's.
enum class Type : std::uint8_t {
  bf16,
  fp16,
  fp32,
  int32,
  int64,
  boolean,
  fp8,
  fp64,
  uint8,
  int16,
  other
};

std::int32_t code_of(Type type);
bool is_floating(Type type);

struct Device {
  int index = -1;  // of a GPU; the CPU has none

  [[nodiscard]] bool is_cuda() const { return index >= 0; }
  bool operator==(const Device&) const = default;
};
inline constexpr Device kCpu{};

struct Options {
  Type type = Type::fp32;
  Device device{};

  [[nodiscard]] Options of(Type other) const { return {other, device}; }
};

using Sizes = std::vector<std::int64_t>;

class Operand;

// A reference to one of PyTorch's tensors, or to none. Copies share their memory. The methods
// have the names and meanings of PyTorch's own, and throw Failure.
// NOLINTBEGIN(readability-identifier-naming): PyTorch marks an op in place with an underscore
class Tensor {
 public:
  static constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

  Tensor() = default;
  explicit Tensor(Handle owned) : handle_(owned) {}
  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept : handle_(other.release()) {}
  Tensor& operator=(Tensor other) noexcept;
  ~Tensor();

  [[nodiscard]] Handle handle() const { return handle_; }
  [[nodiscard]] Handle release() { return std::exchange(handle_, nullptr); }
  [[nodiscard]] bool defined() const { return handle_ != nullptr; }

  [[nodiscard]] int dim() const;
  // These two last as long as the tensor.
  [[nodiscard]] std::span<const std::int64_t> size_span() const;
  [[nodiscard]] std::span<const std::int64_t> stride_span() const;
  [[nodiscard]] Sizes sizes() const;
  [[nodiscard]] Sizes strides() const;
  [[nodiscard]] std::int64_t size(int axis) const;
  [[nodiscard]] std::int64_t stride(int axis) const;
  [[nodiscard]] std::int64_t numel() const;
  [[nodiscard]] std::int64_t nbytes() const { return numel() * element_size(); }
  [[nodiscard]] int element_size() const;
  [[nodiscard]] Type type() const;
  [[nodiscard]] Device device() const;  // any other kind of device counts as the CPU
  [[nodiscard]] Options options() const { return {type(), device()}; }
  [[nodiscard]] void* data_ptr() const;

  // The one element. It passes through a double.
  template <class Number>
  [[nodiscard]] Number item() const {
    return static_cast<Number>(only_value());
  }

  [[nodiscard]] Tensor operator[](std::int64_t index) const { return select(0, index); }
  [[nodiscard]] Tensor select(int axis, std::int64_t index) const;
  [[nodiscard]] Tensor slice(int axis, std::int64_t begin, std::int64_t end = kEnd,
                             std::int64_t step = 1) const;
  [[nodiscard]] Tensor narrow(int axis, std::int64_t begin, std::int64_t length) const;
  [[nodiscard]] Tensor transpose(int first, int second) const;
  [[nodiscard]] Tensor unsqueeze(int axis) const;
  [[nodiscard]] Tensor expand(const Sizes& sizes) const;
  [[nodiscard]] Tensor view(const Sizes& sizes) const;
  [[nodiscard]] Tensor view(Type type) const;
  [[nodiscard]] Tensor reshape(const Sizes& sizes) const;
  [[nodiscard]] Tensor flatten(int first = 0, int last = -1) const;
  [[nodiscard]] Tensor index_select(int axis, const Tensor& indices) const;

  [[nodiscard]] Tensor clone() const;
  [[nodiscard]] Tensor contiguous() const;
  [[nodiscard]] Tensor to(Type type) const;
  [[nodiscard]] Tensor to(Device device) const;

  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(double value) const;
  const Tensor& zero_() const { return fill_(0); }
  const Tensor& masked_fill_(const Tensor& mask, double value) const;
  const Tensor& mul_(const Operand& other) const;
  const Tensor& add_(const Operand& other) const { return copy_(add(other)); }
  const Tensor& logical_and_(const Tensor& other) const;

  [[nodiscard]] Tensor add(const Operand& other) const { return minus(other, -1); }
  [[nodiscard]] Tensor sub(const Operand& other) const { return minus(other, 1); }
  [[nodiscard]] Tensor mul(const Operand& other) const;
  [[nodiscard]] Tensor eq(const Operand& other) const;
  [[nodiscard]] Tensor ne(const Operand& other) const;
  [[nodiscard]] Tensor lt(const Operand& other) const;
  [[nodiscard]] Tensor le(const Operand& other) const;
  [[nodiscard]] Tensor gt(const Operand& other) const;
  [[nodiscard]] Tensor ge(const Operand& other) const;
  [[nodiscard]] Tensor abs() const;
  [[nodiscard]] Tensor square() const;
  [[nodiscard]] Tensor isnan() const;
  [[nodiscard]] Tensor logical_not() const;

  [[nodiscard]] Tensor sum() const;
  [[nodiscard]] Tensor max() const;
  [[nodiscard]] bool all() const;
  [[nodiscard]] bool any() const;
  [[nodiscard]] bool equal(const Tensor& other) const;

 private:
  [[nodiscard]] double only_value() const;
  [[nodiscard]] Tensor minus(const Operand& other, double times) const;

  Handle handle_ = nullptr;
};
// NOLINTEND(readability-identifier-naming)

// A tensor, or a number. The ABI passes no Scalar, so a number becomes a tensor with no axes.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor): it stands for either
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(double number);
  Operand(std::int64_t number);
  Operand(int number) : Operand(std::int64_t{number}) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

Tensor empty_strided(std::span<const std::int64_t> sizes, std::span<const std::int64_t> strides,
                     Options options);
// What PyTorch calls an undefined tensor, which some ops take for an absent one.
Tensor placeholder();
Tensor empty(const Sizes& sizes, Options options);
Tensor full(const Sizes& sizes, double value, Options options);
// It does not own `data`, which is on the host.
Tensor from_blob(void* data, const Sizes& sizes, const Sizes& strides, Type type);
// The whole numbers of [begin, end), as int64.
Tensor arange(std::int64_t begin, std::int64_t end, Device device = kCpu);
Tensor int32_tensor(std::vector<int> values, Device device);
Tensor cat(const std::vector<Tensor>& parts, int axis = 0);
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);

}  // namespace tilewright::torch
