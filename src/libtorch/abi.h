#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

// LibTorch's stable C ABI, as of PyTorch 2.10. It is bound at run time, so one build serves every
// later PyTorch, and building needs none.
namespace tilewright::torch {

using Status = std::int32_t;  // 0 is success
using Handle = void*;         // of a tensor, a list, a string or a library of ops
using Slot = std::uint64_t;   // one argument or result on the dispatcher's stack
using BoxedKernel = void (*)(Slot* stack, std::uint64_t arguments, std::uint64_t results);

// A later PyTorch reads our stacks as this version did.
inline constexpr std::uint64_t kAbiVersion = std::uint64_t{2} << 56 | std::uint64_t{10} << 48;

// clang-format off
#define TILEWRIGHT_TORCH_FUNCTIONS(X)                                                            \
  X(torch_call_dispatcher, Status, const char*, const char*, Slot*, std::uint64_t)               \
  X(torch_library_impl, Status, Handle, const char*, BoxedKernel, std::uint64_t)                 \
  X(aoti_torch_library_init_fragment, Status, const char*, const char*, std::uint32_t, Handle*)  \
  X(aoti_torch_library_init_impl, Status, const char*, const char*, const char*, std::uint32_t,  \
    Handle*)                                                                                     \
  X(aoti_torch_library_def, Status, Handle, const char*)                                         \
  X(torch_new_list_reserve_size, Status, std::size_t, Handle*)                                   \
  X(torch_list_push_back, Status, Handle, Slot)                                                  \
  X(torch_list_size, Status, Handle, std::size_t*)                                               \
  X(torch_list_get_item, Status, Handle, std::size_t, Slot*)                                     \
  X(torch_delete_list, Status, Handle)                                                           \
  X(torch_string_c_str, Status, Handle, const char**)                                            \
  X(torch_string_length, Status, Handle, std::size_t*)                                           \
  X(torch_delete_string, Status, Handle)                                                         \
  X(aoti_torch_new_uninitialized_tensor, Status, Handle*) \
  X(aoti_torch_new_tensor_handle, Status, Handle, Handle*)                                       \
  X(aoti_torch_delete_tensor_object, Status, Handle)                                             \
  X(aoti_torch_get_dim, Status, Handle, std::int64_t*)                                           \
  X(aoti_torch_get_sizes, Status, Handle, std::int64_t**)                                        \
  X(aoti_torch_get_strides, Status, Handle, std::int64_t**)                                      \
  X(aoti_torch_get_dtype, Status, Handle, std::int32_t*)                                         \
  X(aoti_torch_get_device_type, Status, Handle, std::int32_t*)                                   \
  X(aoti_torch_get_device_index, Status, Handle, std::int32_t*)                                  \
  X(aoti_torch_get_data_ptr, Status, Handle, void**)                                             \
  X(aoti_torch_empty_strided, Status, std::int64_t, const std::int64_t*, const std::int64_t*,    \
    std::int32_t, std::int32_t, std::int32_t, Handle*)                                           \
  X(aoti_torch_create_tensor_from_blob, Status, void*, std::int64_t, const std::int64_t*,        \
    const std::int64_t*, std::int64_t, std::int32_t, std::int32_t, std::int32_t, Handle*)        \
  X(aoti_torch_copy_, Status, Handle, Handle, std::int32_t)                                      \
  X(aoti_torch_aten_fill__Scalar, Status, Handle, double)                                        \
  X(aoti_torch_aten_subtract_Tensor, Status, Handle, Handle, double, Handle*)                    \
  X(aoti_torch_device_type_cpu, std::int32_t)                                                    \
  X(aoti_torch_device_type_cuda, std::int32_t)                                                   \
  X(aoti_torch_dtype_bfloat16, std::int32_t)                                                     \
  X(aoti_torch_dtype_float8_e4m3fn, std::int32_t) \
  X(aoti_torch_dtype_float16, std::int32_t)                                                      \
  X(aoti_torch_dtype_float32, std::int32_t)                                                      \
  X(aoti_torch_dtype_float64, std::int32_t)                                                      \
  X(aoti_torch_dtype_uint8, std::int32_t)                                                        \
  X(aoti_torch_dtype_int16, std::int32_t)                                                        \
  X(aoti_torch_dtype_int32, std::int32_t)                                                        \
  X(aoti_torch_dtype_int64, std::int32_t)                                                        \
  X(aoti_torch_dtype_bool, std::int32_t)

#define TILEWRIGHT_TORCH_CUDA_FUNCTIONS(X)                                                       \
  X(aoti_torch_get_current_cuda_stream, Status, std::int32_t, void**)                            \
  X(aoti_torch_create_cuda_stream_guard, Status, void*, std::int32_t, Handle*)                   \
  X(aoti_torch_delete_cuda_stream_guard, Status, Handle)                                         \
  X(aoti_torch_cuda__scaled_dot_product_cudnn_attention, Status, Handle, Handle, Handle,         \
    Handle*, std::int32_t, double, std::int32_t, std::int32_t, double*, Handle*, Handle*,        \
    Handle*, Handle*, std::int64_t*, std::int64_t*, Handle*, Handle*, Handle*)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declared name
#define TILEWRIGHT_DECLARE(function, Result, ...) Result (*function)(__VA_ARGS__);
struct Abi {
  TILEWRIGHT_TORCH_FUNCTIONS(TILEWRIGHT_DECLARE)
  std::string version;          // "2.11.0"
  const char* (*last_error)();  // null in a PyTorch that logs its errors instead
};

struct CudaAbi {
  TILEWRIGHT_TORCH_CUDA_FUNCTIONS(TILEWRIGHT_DECLARE)
  int runtime_version;  // as in 13000
};
#undef TILEWRIGHT_DECLARE

// These take the LibTorch that the process has loaded; else the one in TILEWRIGHT_LIBTORCH, the
// one that the build found, or one on the loader's path. They throw ErrorKind::unavailable, with
// the command that mends it.
const Abi& abi();
const CudaAbi& cuda_abi();

// PyTorch refused a call.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;

  [[nodiscard]] bool is_out_of_memory() const;
};

[[noreturn]] void fail(const char* call);

inline void check(Status status, const char* call) {
  if (status != 0) fail(call);
}

// Older releases write an exception's text to stderr, and return only a status. From now on stderr
// is held back, so that a Failure can carry that text. Only a program of our own may do this.
void hold_stderr();
// Writes out what is held, and no Failure has taken.
void pass_on_stderr();

}  // namespace tilewright::torch
