#include "libtorch/tensor.h"

#include <functional>
#include <numeric>

#include "libtorch/dispatcher.h"

namespace tilewright::torch {
namespace {

struct TypeFacts {
  std::int32_t code;
  int bytes;
};

// Indexed by Type.
const std::array<TypeFacts, 10>& types() {
  static const std::array<TypeFacts, 10> table{{{abi().aoti_torch_dtype_bfloat16(), 2},
                                                {abi().aoti_torch_dtype_float16(), 2},
                                                {abi().aoti_torch_dtype_float32(), 4},
                                                {abi().aoti_torch_dtype_int32(), 4},
                                                {abi().aoti_torch_dtype_int64(), 8},
                                                {abi().aoti_torch_dtype_bool(), 1},
                                                {abi().aoti_torch_dtype_float8_e4m3fn(), 1},
                                                {abi().aoti_torch_dtype_float64(), 8},
                                                {abi().aoti_torch_dtype_uint8(), 1},
                                                {abi().aoti_torch_dtype_int16(), 2}}};
  return table;
}

// The result of a function that takes a tensor, and fills in its last argument.
template <class Result>
Result read(Status (*function)(Handle, Result*), Handle tensor) {
  if (tensor == nullptr) throw Failure("a tensor is missing");
  Result result{};
  check(function(tensor, &result), "reading a tensor");
  return result;
}

Sizes dense_strides(const Sizes& sizes) {
  Sizes strides(sizes.size());
  std::exclusive_scan(
      sizes.rbegin(), sizes.rend(), strides.rbegin(), std::int64_t{1},
      [](std::int64_t a, std::int64_t b) { return a * std::max<std::int64_t>(b, 1); });
  return strides;
}

template <class Number>
Tensor scalar(Number number, Type type) {
  Tensor tensor = empty({}, {type});
  *static_cast<Number*>(tensor.data_ptr()) = number;
  return tensor;
}

}  // namespace

std::int32_t code_of(Type type) { return types().at(static_cast<std::size_t>(type)).code; }

bool is_floating(Type type) { return type <= Type::fp32 || type == Type::fp64; }

Tensor::Tensor(const Tensor& other)
    : handle_(other.defined() ? read(abi().aoti_torch_new_tensor_handle, other.handle_) : nullptr) {
}

Tensor& Tensor::operator=(Tensor other) noexcept {
  std::swap(handle_, other.handle_);
  return *this;
}

Tensor::~Tensor() {
  if (defined()) abi().aoti_torch_delete_tensor_object(handle_);
}

int Tensor::dim() const { return static_cast<int>(read(abi().aoti_torch_get_dim, handle_)); }

std::span<const std::int64_t> Tensor::size_span() const {
  return {read(abi().aoti_torch_get_sizes, handle_), static_cast<std::size_t>(dim())};
}

std::span<const std::int64_t> Tensor::stride_span() const {
  return {read(abi().aoti_torch_get_strides, handle_), static_cast<std::size_t>(dim())};
}

Sizes Tensor::sizes() const {
  const auto all = size_span();
  return {all.begin(), all.end()};
}

Sizes Tensor::strides() const {
  const auto all = stride_span();
  return {all.begin(), all.end()};
}

std::int64_t Tensor::size(int axis) const { return size_span()[axis < 0 ? axis + dim() : axis]; }

std::int64_t Tensor::stride(int axis) const {
  return stride_span()[axis < 0 ? axis + dim() : axis];
}

std::int64_t Tensor::numel() const {
  const auto all = size_span();
  return std::reduce(all.begin(), all.end(), std::int64_t{1}, std::multiplies{});
}

int Tensor::element_size() const { return types().at(static_cast<std::size_t>(type())).bytes; }

Type Tensor::type() const {
  const std::int32_t code = read(abi().aoti_torch_get_dtype, handle_);
  return static_cast<Type>(std::ranges::find(types(), code, &TypeFacts::code) - types().begin());
}

Device Tensor::device() const {
  const Abi& api = abi();
  if (read(api.aoti_torch_get_device_type, handle_) != api.aoti_torch_device_type_cuda())
    return kCpu;
  return {read(api.aoti_torch_get_device_index, handle_)};
}

void* Tensor::data_ptr() const { return read(abi().aoti_torch_get_data_ptr, handle_); }

double Tensor::only_value() const {
  return *static_cast<const double*>(view(Sizes{}).to(kCpu).to(Type::fp64).data_ptr());
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  return call("select.int", *this, axis, index);
}

Tensor Tensor::slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  return call("slice.Tensor", *this, axis, std::optional(begin), std::optional(end), step);
}

Tensor Tensor::narrow(int axis, std::int64_t begin, std::int64_t length) const {
  return call("narrow", *this, axis, begin, length);
}

Tensor Tensor::transpose(int first, int second) const {
  return call("transpose.int", *this, first, second);
}

Tensor Tensor::unsqueeze(int axis) const { return call("unsqueeze", *this, axis); }
Tensor Tensor::expand(const Sizes& sizes) const { return call("expand", *this, sizes); }
Tensor Tensor::view(const Sizes& sizes) const { return call("view", *this, sizes); }
Tensor Tensor::view(Type type) const { return call("view.dtype", *this, type); }
Tensor Tensor::reshape(const Sizes& sizes) const { return call("reshape", *this, sizes); }

Tensor Tensor::flatten(int first, int last) const {
  return call("flatten.using_ints", *this, first, last);
}

Tensor Tensor::index_select(int axis, const Tensor& indices) const {
  return call("index_select", *this, axis, indices);
}

Tensor Tensor::clone() const { return call("clone", *this); }

Tensor Tensor::contiguous() const {
  return strides() == dense_strides(sizes()) ? *this : empty(sizes(), options()).copy_(*this);
}

Tensor Tensor::to(Type type) const {
  return type == this->type() ? *this : call("_to_copy", *this, std::optional(type));
}

Tensor Tensor::to(Device device) const {
  return device == this->device() ? *this : empty(sizes(), {type(), device}).copy_(*this);
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  check(abi().aoti_torch_copy_(handle_, source.handle_, 0), "copy_");
  return *this;
}

const Tensor& Tensor::fill_(double value) const {
  check(abi().aoti_torch_aten_fill__Scalar(handle_, value), "fill_");
  return *this;
}

const Tensor& Tensor::masked_fill_(const Tensor& mask, double value) const {
  call("masked_fill_.Tensor", *this, mask, Operand(value).tensor());
  return *this;
}

const Tensor& Tensor::mul_(const Operand& other) const {
  call("mul_.Tensor", *this, other.tensor());
  return *this;
}

const Tensor& Tensor::logical_and_(const Tensor& other) const {
  call("logical_and_", *this, other);
  return *this;
}

// PyTorch's sums take a Scalar, so the ABI has only this one, which refuses integers.
Tensor Tensor::minus(const Operand& other, double times) const {
  if (!is_floating(type())) return to(Type::fp64).minus(other, times).to(type());
  Handle result = nullptr;
  check(abi().aoti_torch_aten_subtract_Tensor(handle_, other.tensor().handle_, times, &result),
        "subtract");
  return Tensor(result);
}

Tensor Tensor::mul(const Operand& other) const { return call("mul.Tensor", *this, other.tensor()); }
Tensor Tensor::eq(const Operand& other) const { return call("eq.Tensor", *this, other.tensor()); }
Tensor Tensor::ne(const Operand& other) const { return call("ne.Tensor", *this, other.tensor()); }
Tensor Tensor::lt(const Operand& other) const { return call("lt.Tensor", *this, other.tensor()); }
Tensor Tensor::le(const Operand& other) const { return call("le.Tensor", *this, other.tensor()); }
Tensor Tensor::gt(const Operand& other) const { return call("gt.Tensor", *this, other.tensor()); }
Tensor Tensor::ge(const Operand& other) const { return call("ge.Tensor", *this, other.tensor()); }
Tensor Tensor::abs() const { return call("abs", *this); }
Tensor Tensor::square() const { return mul(*this); }
Tensor Tensor::isnan() const { return call("isnan", *this); }
Tensor Tensor::logical_not() const { return call("logical_not", *this); }
Tensor Tensor::sum() const { return call("sum", *this); }
Tensor Tensor::max() const { return call("max", *this); }
bool Tensor::all() const { return call("all", *this).item<bool>(); }
bool Tensor::any() const { return call("any", *this).item<bool>(); }

bool Tensor::equal(const Tensor& other) const {
  return std::get<0>(call_for<bool>("equal", *this, other));
}

Operand::Operand(double number) : tensor_(scalar(number, Type::fp64)) {}
Operand::Operand(std::int64_t number) : tensor_(scalar(number, Type::int64)) {}

Tensor empty_strided(std::span<const std::int64_t> sizes, std::span<const std::int64_t> strides,
                     Options options) {
  const Abi& api = abi();
  const Device device = options.device;
  Handle made = nullptr;
  check(api.aoti_torch_empty_strided(
            std::ssize(sizes), sizes.data(), strides.data(), code_of(options.type),
            device.is_cuda() ? api.aoti_torch_device_type_cuda() : api.aoti_torch_device_type_cpu(),
            device.index, &made),
        "an allocation");
  return Tensor(made);
}

Tensor empty(const Sizes& sizes, Options options) {
  return empty_strided(sizes, dense_strides(sizes), options);
}

Tensor full(const Sizes& sizes, double value, Options options) {
  return empty(sizes, options).fill_(value);
}

Tensor from_blob(void* data, const Sizes& sizes, const Sizes& strides, Type type) {
  Handle made = nullptr;
  check(abi().aoti_torch_create_tensor_from_blob(data, std::ssize(sizes), sizes.data(),
                                                 strides.data(), 0, code_of(type),
                                                 abi().aoti_torch_device_type_cpu(), -1, &made),
        "from_blob");
  return Tensor(made);
}

Tensor arange(std::int64_t begin, std::int64_t end, Device device) {
  const Tensor steps = full({end - begin}, 1, {Type::int64, device});
  steps.slice(0, 0, 1).fill_(static_cast<double>(begin));
  return call("cumsum", steps, 0);
}

Tensor int32_tensor(std::vector<int> values, Device device) {
  const Sizes sizes{std::ssize(values)};
  return empty(sizes, {Type::int32, device})
      .copy_(from_blob(values.data(), sizes, {1}, Type::int32));
}

Tensor cat(const std::vector<Tensor>& parts, int axis) { return call("cat", parts, axis); }
Tensor stack(const std::vector<Tensor>& parts, int axis) { return call("stack", parts, axis); }

Tensor placeholder() {
  Handle handle = nullptr;
  check(abi().aoti_torch_new_uninitialized_tensor(&handle), "making a tensor");
  return Tensor(handle);
}

}  // namespace tilewright::torch
