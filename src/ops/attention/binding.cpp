#include "ops/attention/binding.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "ops/attention/mask_binding.h"
#include "ops/attention/options.h"
#include "ops/attention/sizes.h"
#include "ops/attention/user_variant.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {
namespace {

constexpr int kAlignment = 16;

int size_of(const TensorView& tensor, int axis) { return static_cast<int>(tensor.shape.at(axis)); }

const int* integers(const char* name, const TensorView& tensor,
                    std::initializer_list<std::int64_t> shape) {
  expect_tensor(name, tensor, DType::int32, shape);
  return static_cast<const int*>(tensor.data);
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

void bind_dropout(double chance, kernel::Dropout& dropout) {
  if (std::isnan(chance) || chance < 0 || chance >= 1) {
    throw Error(ErrorKind::usage, "dropout_p must be from 0 to below 1, not {}", chance);
  }
  dropout.threshold = static_cast<kernel::u32>(chance * 0x1p32);
  dropout.factor = static_cast<float>(1 / (1 - chance));
}

kernel::UserTensor user_tensor(const UserVariant::Tensor& declared, std::size_t index,
                               const TensorView& given) {
  const auto refuse = [&](const std::string& why) {
    throw Error(ErrorKind::usage, "the variant's tensor {} must {}", index, why);
  };
  if (given.rank != declared.rank) {
    refuse(fmt::format("have {} dimensions, not {}", declared.rank, given.rank));
  }
  if (declared.dtype && given.dtype != *declared.dtype) {
    refuse(fmt::format("be {}, not {}", dtype_name(*declared.dtype), dtype_name(given.dtype)));
  }
  if (given.data == nullptr) refuse("not be a null pointer");
  kernel::UserTensor tensor{given.data, {1, 1, 1, 1, 1, 1}, {}};
  for (int axis = 0; axis < given.rank; ++axis) {
    const std::int64_t size = given.shape.at(axis);
    if (size < 1 || size > INT32_MAX)
      refuse(fmt::format("have sizes from 1 to 2^31, not {}", size));
    tensor.sizes[axis] = static_cast<int>(size);
    tensor.strides[axis] = given.strides.at(axis);
  }
  return tensor;
}

void bind_user_variant(const UserVariant& variant, const Arguments& arguments,
                       kernel::UserArguments& bound) {
  static_assert(kUserTensors + kernel::UserArguments::kTensors == kDropoutSeed &&
                kUserScalars + kernel::UserArguments::kScalars <= Arguments::kMaxScalars);
  for (std::size_t i = 0; i < variant.tensors.size(); ++i) {
    bound.tensors[i] = user_tensor(variant.tensors[i], i, arguments.tensors.at(kUserTensors + i));
  }
  for (std::size_t i = 0; i < variant.scalars.size(); ++i) {
    const double number = arguments.scalars.at(kUserScalars + i);
    const double whole = std::fmin(std::fmax(number, INT32_MIN), INT32_MAX);
    bound.scalars[i] = {number, static_cast<float>(number), static_cast<int>(whole)};
  }
}

}  // namespace

int Density::quota(int columns) const {
  return std::max(static_cast<int>(std::lround(share * columns)), 1);
}

Density density_of(const Arguments& arguments) {
  const double share = arguments.scalars[kDensity], tokens = arguments.scalars[kDenseTokens];
  if (std::isnan(share) || share <= 0 || share > 1)
    throw Error(ErrorKind::usage, "density must be above 0 and at most 1, not {}", share);
  // NaN differs from its floor.
  if (tokens < 0 || tokens != std::floor(tokens))
    throw Error(ErrorKind::usage, "dense_tokens must be a whole number from 0 on, not {}", tokens);
  return {share, static_cast<int>(std::min<double>(tokens, kMaxSize))};
}

Binding::Binding(const Shape& family, const Arguments& arguments)
    : shape(with_sizes_of(family, arguments)) {
  bind_queries(arguments);
  bind_keys(arguments);
  bind_extras(arguments);
  bind_variant_tensors(arguments);
  if (shape.is_listed()) bind_masks(shape, arguments, parameters);
  if (shape.variant != nullptr)
    bind_user_variant(*shape.variant, arguments, parameters.variants.user);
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
  const int group_size = shape.group_size();
  if (shape.packed) {
    expect_tensor("q", q, shape.dtype, {q.shape[0], q.shape[1], shape.head_dim}, kAlignment);
    expect_tensor("out", out, shape.dtype, {q.shape[0], q.shape[1], shape.head_dim_v}, kAlignment);
    parameters.cu_seqlens_q =
        integers("cu_seqlens_q", arguments.tensors[kCuSeqlensQ], {shape.batch + 1});
    parameters.total_tokens = shape.total_tokens;
    if (shape.batch == 0 && shape.total_tokens > 0) {
      throw Error(ErrorKind::usage, "cu_seqlens_q must have two entries or more, as q has tokens");
    }
  } else {
    const std::int64_t batch = q.shape[0], tokens = q.shape[1], heads = q.shape[2];
    expect_tensor("q", q, shape.dtype, {batch, tokens, heads, shape.head_dim}, kAlignment);
    expect_tensor("out", out, shape.dtype, {batch, tokens, heads, shape.head_dim_v}, kAlignment);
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
  const auto expect = [&](auto... sizes) {
    expect_tensor("k", k, shape.kv_dtype(), {sizes..., shape.kv_heads, shape.head_dim}, kAlignment);
    if (shape.shared_kv) return;
    expect_tensor("v", v, shape.kv_dtype(), {sizes..., shape.kv_heads, shape.head_dim_v},
                  kAlignment);
  };
  if (shape.page_size > 0) {
    expect(k.shape[0], shape.page_size);
    const TensorView& table = arguments.tensors[kBlockTable];
    parameters.block_table = integers("block_table", table, {shape.batch, kAnySize});
    parameters.block_table_stride = table.strides[0];
    parameters.pages = size_of(k, 0);
  } else if (shape.packed) {
    expect(k.shape[0]);
    parameters.cu_seqlens_k =
        integers("cu_seqlens_k", arguments.tensors[kCuSeqlensK], {shape.batch + 1});
  } else {
    expect(shape.batch, k.shape[1]);
  }
  if (shape.kv_lens) {
    parameters.kv_lens = integers("kv_lens", arguments.tensors[kKvLens], {shape.batch});
  }
  expect_apart({"out", &arguments.tensors[kOut]},
               {{"q", &arguments.tensors[kQ]}, {"k", &k}, {"v", &v}});
  parameters.k = rows_of(k);
  parameters.v = rows_of(shape.shared_kv ? k : v);
  if (shape.fp8_cache) {
    parameters.k_scale = head_scales("k_scale", arguments.tensors[kKScale], shape.kv_heads);
    parameters.v_scale = head_scales("v_scale", arguments.tensors[kVScale], shape.kv_heads);
  }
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
  if (shape.density) {
    density = density_of(arguments);
    const TensorView& table = arguments.tensors[kBlockMask];
    expect_tensor("block_mask", table, DType::boolean,
                  {shape.batch, shape.heads, kernel::ceil_div(shape.seq_len, shape.block_m),
                   kernel::ceil_div(shape.kv_len, shape.block_n)});
    expect_writable("block_mask", table);
  }
  if (shape.dropout) {
    const TensorView& seed = arguments.tensors[kDropoutSeed];
    expect_tensor("dropout_seed", seed, DType::int64, {1});
    parameters.dropout.seed = static_cast<const kernel::u64*>(seed.data);
  }
}

void Binding::bind_variant_tensors(const Arguments& arguments) {
  kernel::VariantArguments* next = parameters.variants.built_in;
  for_each_option(shape.options, [&](const Option& option) {
    if (!option.variant) return;
    if (const std::optional<Variant::Tensor>& wanted = option.variant->tensor) {
      const TensorView& tensor = arguments.tensors.at(wanted->slot);
      std::array<std::int64_t, kMaxRank> sizes{};
      std::ranges::transform(wanted->axes, sizes.begin(),
                             [&](int Shape::* axis) { return shape.*axis; });
      expect_tensor(option.key.name, tensor,
                    tensor.dtype == shape.dtype ? shape.dtype : DType::fp32,
                    std::span(sizes).first(wanted->axes.size()));
      next->tensor = elements_of(tensor);
    }
    ++next;
  });
}

void bind_scalars(const Shape& shape, const Arguments& arguments,
                  kernel::AttentionParameters& parameters) {
  parameters.window = window_of(shape, arguments.scalars[kWindow]);
  const double given = arguments.scalars[kScale];
  const double scale = given == 0 ? 1 / std::sqrt(shape.head_dim) : given;
  parameters.scale_log2 = positive_float("scale", scale, scale * std::numbers::log2e);
  parameters.scale = static_cast<float>(scale);
  parameters.inverse_scale = static_cast<float>(1 / scale);
  if (shape.dropout) bind_dropout(arguments.scalars[kDropoutP], parameters.dropout);

  kernel::VariantArguments* next = parameters.variants.built_in;
  for_each_option(shape.options, [&](const Option& option) {
    if (!option.variant) return;
    if (const std::optional<Variant::Number>& number = option.variant->number) {
      std::ranges::copy(number->prepare(arguments.scalars.at(number->slot)), next->scalars);
    }
    ++next;
  });
}

}  // namespace tilewright::attention
