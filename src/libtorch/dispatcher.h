#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "libtorch/tensor.h"

// Calls to PyTorch's ops, and from PyTorch to ours. Whoever reads a slot owns what is in it.
namespace tilewright::torch {

inline constexpr std::nullopt_t kNone = std::nullopt;

inline Slot box(std::nullopt_t /*none*/) { return 0; }
inline Slot box(double number) { return std::bit_cast<Slot>(number); }
inline Slot box(Type type) { return code_of(type); }
inline Slot box(Tensor tensor) { return reinterpret_cast<Slot>(tensor.release()); }

template <std::integral Integer>
Slot box(Integer number) {
  return static_cast<Slot>(static_cast<std::int64_t>(number));
}

template <class Item>
Slot box(const std::vector<Item>& items) {
  Handle list = nullptr;
  check(abi().torch_new_list_reserve_size(items.size(), &list), "making a list");
  for (const Item& item : items) abi().torch_list_push_back(list, box(item));
  return reinterpret_cast<Slot>(list);
}

template <class Value>
Slot box(const std::optional<Value>& value) {
  return value ? reinterpret_cast<Slot>(new Slot(box(*value))) : 0;
}

template <class Value>
Value unbox(Slot slot) {
  if constexpr (std::same_as<Value, Tensor>) {
    return Tensor(reinterpret_cast<Handle>(slot));
  } else if constexpr (std::same_as<Value, double>) {
    return std::bit_cast<double>(slot);
  } else if constexpr (std::same_as<Value, bool>) {
    return (slot & 0xff) != 0;
  } else if constexpr (std::integral<Value>) {
    return static_cast<Value>(slot);
  } else if constexpr (std::same_as<Value, std::string>) {
    auto* const handle = reinterpret_cast<Handle>(slot);
    const char* bytes = nullptr;
    std::size_t length = 0;
    abi().torch_string_c_str(handle, &bytes);
    abi().torch_string_length(handle, &length);
    std::string text(bytes, length);
    abi().torch_delete_string(handle);
    return text;
  } else if constexpr (requires(Value list) { list.reserve(0); }) {
    auto* const handle = reinterpret_cast<Handle>(slot);
    std::size_t size = 0;
    abi().torch_list_size(handle, &size);
    Value items;
    items.reserve(size);
    for (Slot item = 0; items.size() < size;) {
      abi().torch_list_get_item(handle, items.size(), &item);
      items.push_back(unbox<typename Value::value_type>(item));
    }
    abi().torch_delete_list(handle);
    return items;
  } else {
    if (slot == 0) return std::nullopt;
    const Slot* const held = reinterpret_cast<Slot*>(slot);
    Value value = unbox<typename Value::value_type>(*held);
    delete held;
    return value;
  }
}

template <class... Fields>
void unbox_into(const Slot* stack, Fields&... fields) {
  ((fields = unbox<Fields>(*stack++)), ...);
}

// A struct with a method `unbox` takes all the slots from its own on.
template <class Value>
Value unbox_at(const Slot* place) {
  if constexpr (requires(Value whole) { whole.unbox(place); }) {
    Value whole{};
    whole.unbox(place);
    return whole;
  } else {
    return unbox<Value>(*place);
  }
}

template <class... Values>
std::tuple<Values...> unbox_all(const Slot* stack) {
  return [&]<std::size_t... kPlaces>(std::index_sequence<kPlaces...>) {
    return std::tuple<Values...>{unbox_at<Values>(stack + kPlaces)...};
  }(std::index_sequence_for<Values...>());
}

// Slots past the given arguments read as None, False or 0. So a call may leave out such defaults,
// and still holds when a later PyTorch appends more of them.
using Stack = std::array<Slot, 32>;

// `op` is of aten, with its overload: "mul.Tensor".
void dispatch(std::string_view op, Stack& stack);

// Gives the op's results, in order. An optional argument that has a value must be a std::optional.
template <class... Results, class... Arguments>
std::tuple<Results...> call_for(std::string_view op, const Arguments&... arguments) {
  Stack stack{box(arguments)...};
  dispatch(op, stack);
  return unbox_all<Results...>(stack.data());
}

// For an op with one tensor as its result.
template <class... Arguments>
Tensor call(std::string_view op, const Arguments&... arguments) {
  return std::get<0>(call_for<Tensor>(op, arguments...));
}

// Defines tilewright::NAME from its schema, for every device.
void define_op(const char* schema, BoxedKernel kernel);

template <class Result, class... Parameters>
void call_unboxed(Result (*function)(Parameters...), Slot* stack) {
  const auto arguments = unbox_all<std::decay_t<Parameters>...>(stack);
  if constexpr (std::is_void_v<Result>) {
    std::apply(function, arguments);
  } else {
    stack[0] = box(std::apply(function, arguments));
  }
}

template <auto kFunction>
void boxed(Slot* stack, std::uint64_t /*arguments*/, std::uint64_t /*results*/) {
  call_unboxed(kFunction, stack);
}

}  // namespace tilewright::torch
