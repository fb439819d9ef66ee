#include "ops/attention/binding.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {
namespace {

constexpr int kAlignment = 16;
// The kernels' tanh is good to about 2e-7, and the cap multiplies that error.
constexpr double kLargestCap = 1000;

int size_of(const TensorView& tensor, int axis) { return static_cast<int>(tensor.shape.at(axis)); }

const int* integers(const char* name, const TensorView& tensor,
                    std::initializer_list<std::int64_t> shape) {
  expect_tensor(name, tensor, DType::int32, shape);
  return static_cast<const int*>(tensor.data);
}

// `product` is what the kernel needs of the user's `given`.
float positive_float(const char* name, double given, double product) {
  const auto narrowed = static_cast<float>(product);
  if (!(given > 0) || !std::isnormal(narrowed)) {
    throw Error(ErrorKind::usage, "{} must be positive and within fp32's range, not {}", name,
                given);
  }
  return narrowed;
}

// A packed batch's longest sequence. It only guides the schedule, so a wrong one costs only time.
int longest(double hint, int total) {
  return hint >= 1 && hint < total ? static_cast<int>(hint) : total;
}

int window_of(const Shape& family, double given) {
  if (given == 0) return family.window;
  if (family.window == 0) throw Error(ErrorKind::usage, "a call's window needs the key window");
  // NaN differs from its floor.
  if (given < 1 || given > kMaxWindow || given != std::floor(given)) {
    throw Error(ErrorKind::usage, "window must be a whole number from 1 to {}, not {}", kMaxWindow,
                given);
  }
  return static_cast<int>(given);
}

}  // namespace

Binding::Binding(const Shape& family, const Arguments& arguments) : shape(family) {
  bind_queries(arguments);
  bind_keys(arguments);
  bind_extras(arguments);
  bind_scalars(shape, arguments, parameters);
  check_rows(shape);
  parameters.batch = shape.batch;
  parameters.seq_len = shape.seq_len;
  parameters.kv_len = shape.kv_len;
  shape.window = parameters.window;
}

void Binding::bind_queries(const Arguments& arguments) {
  const TensorView& q = arguments.tensors[kQ];
  const TensorView& out = arguments.tensors[kOut];
  const auto expect = [&](std::initializer_list<std::int64_t> sizes) {
    expect_tensor("q", q, shape.dtype, sizes, kAlignment);
    expect_tensor("out", out, shape.dtype, sizes, kAlignment);
  };
  const int group_size = shape.group_size();
  if (shape.packed) {
    expect({q.shape[0], q.shape[1], shape.head_dim});
    const TensorView& starts = arguments.tensors[kCuSeqlensQ];
    parameters.cu_seqlens_q =
        integers("cu_seqlens_q", starts, {std::max<std::int64_t>(starts.shape[0], 1)});
    shape.batch = size_of(starts, 0) - 1;
    parameters.total_tokens = shape.total_tokens = size_of(q, 0);
    if (shape.batch == 0 && shape.total_tokens > 0) {
      throw Error(ErrorKind::usage, "cu_seqlens_q must have two entries or more, as q has tokens");
    }
    shape.seq_len = longest(arguments.scalars[kMaxSeqLen], shape.total_tokens);
  } else {
    expect({q.shape[0], q.shape[1], q.shape[2], shape.head_dim});
    shape.batch = size_of(q, 0);
    shape.seq_len = size_of(q, 1);
  }
  shape.heads = size_of(q, q.rank - 2);
  if (shape.heads == 0 || shape.heads % group_size != 0) {
    throw Error(ErrorKind::usage, "q must have a positive multiple of {} heads, not {}", group_size,
                shape.heads);
  }
  shape.kv_heads = shape.heads / group_size;
  expect_writable("out", out);
  parameters.q = rows_of(q);
  parameters.out = rows_of(out);
}

void Binding::bind_keys(const Arguments& arguments) {
  const TensorView& k = arguments.tensors[kK];
  const TensorView& v = arguments.tensors[kV];
  const auto expect = [&](std::initializer_list<std::int64_t> sizes) {
    expect_tensor("k", k, shape.dtype, sizes, kAlignment);
    expect_tensor("v", v, shape.dtype, sizes, kAlignment);
  };
  if (shape.page_size > 0) {
    expect({k.shape[0], shape.page_size, shape.kv_heads, shape.head_dim});
    const TensorView& table = arguments.tensors[kBlockTable];
    parameters.block_table = integers("block_table", table, {shape.batch, kAnySize});
    parameters.block_table_stride = table.strides[0];
    parameters.pages = size_of(k, 0);
    const std::int64_t slots = parameters.pages == 0 ? 0 : table.shape[1] * shape.page_size;
    shape.kv_len = static_cast<int>(std::min(slots, kMaxSize));
  } else if (shape.packed) {
    expect({k.shape[0], shape.kv_heads, shape.head_dim});
    parameters.cu_seqlens_k =
        integers("cu_seqlens_k", arguments.tensors[kCuSeqlensK], {shape.batch + 1});
    shape.total_kv_tokens = size_of(k, 0);
    shape.kv_len = longest(arguments.scalars[kMaxKvLen], shape.total_kv_tokens);
  } else {
    expect({shape.batch, k.shape[1], shape.kv_heads, shape.head_dim});
    shape.kv_len = size_of(k, 1);
  }
  if (shape.kv_lens) {
    parameters.kv_lens = integers("kv_lens", arguments.tensors[kKvLens], {shape.batch});
  }
  expect_apart({"out", &arguments.tensors[kOut]},
               {{"q", &arguments.tensors[kQ]}, {"k", &k}, {"v", &v}});
  parameters.k = rows_of(k);
  parameters.v = rows_of(v);
}

void Binding::bind_extras(const Arguments& arguments) {
  if (shape.lse) {
    const TensorView& lse = arguments.tensors[kLse];
    if (shape.packed) {
      expect_tensor("lse", lse, DType::fp32, {shape.heads, shape.total_tokens});
    } else {
      expect_tensor("lse", lse, DType::fp32, {shape.batch, shape.heads, shape.seq_len});
      parameters.lse_batch_stride = lse.strides[0];
    }
    expect_writable("lse", lse);
    parameters.lse = static_cast<float*>(lse.data);
    parameters.lse_head_stride = lse.strides.at(lse.rank - 2);
  }
  if (shape.key_mask) {
    const TensorView& mask = arguments.tensors[kKeyMask];
    const bool is_dense = !shape.packed && shape.page_size == 0;
    expect_tensor("key_mask", mask, DType::boolean,
                  {shape.batch, is_dense ? shape.kv_len : kAnySize});
    parameters.key_mask.bytes = static_cast<const kernel::u8*>(mask.data);
    parameters.key_mask.stride = mask.strides[0];
    parameters.key_mask.keys = size_of(mask, 1);
  }
}

void bind_scalars(const Shape& shape, const Arguments& arguments,
                  kernel::AttentionParameters& parameters) {
  using std::numbers::log2e;
  parameters.window = window_of(shape, arguments.scalars[kWindow]);
  const double given = arguments.scalars[kScale];
  const double scale = given == 0 ? 1 / std::sqrt(shape.head_dim) : given;
  parameters.scale = positive_float("scale", scale, scale * log2e);
  if (shape.softcap) {
    const double cap = arguments.scalars[kSoftcap];
    if (cap > kLargestCap) {
      throw Error(ErrorKind::unsupported, "softcap must be at most {}, not {}", kLargestCap, cap);
    }
    parameters.scale = positive_float("softcap", cap, cap * log2e);
    parameters.softcap_scale = positive_float("softcap", cap, 2 * scale / cap * log2e);
  }
}

}  // namespace tilewright::attention
