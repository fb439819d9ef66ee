#include "ops/attention/check.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ops/attention/binding.h"
#include "ops/attention/options.h"
#include "ops/attention/templates.h"
#include "ops/attention/user_variant.h"
#include "ops/registry.h"

namespace tilewright::attention {
namespace {

constexpr int kBatch = kCheckedBatch, kKeys = kCheckedKeys, kQueries = kMostCheckedQueries;
constexpr int kDecodedQueries = 3;

// About four times each class's mean error on normal inputs. A row that is wrong is far beyond.
ErrorLimit limit_of(Precision precision) {
  if (precision == Precision::int8_fp8) return {.rtol = 0.1, .atol = 0.5, .span_l1 = 0.15};
  if (precision == Precision::int8) return {.rtol = 0.05, .atol = 0.2, .span_l1 = 0.06};
  return {.rtol = 0.02, .atol = 0.02, .span_l1 = 0.01};
}

// With a quarter more tiles than the GPU runs at once, so that workers take a second one, and
// tiles are cut.
Problem small_problem(const Problem& problem, const Config& settings, const Gpu& gpu) {
  constexpr int kMostKeySlots = 1 << 16;
  const Shape family(problem);
  const bool decodes = settings.parameters.contains("fill");  // and so splits its keys
  const int resident = settings.parameters.contains("ctas_per_sm") ? settings.at("ctas_per_sm") : 1;
  const int rows = gpu.sm_count * resident * settings.at("tile_m") * 5 / 4;
  const int rows_per_query = kBatch * family.group_size();
  const int seq_len = decodes ? kDecodedQueries : std::min(rows / rows_per_query | 1, kQueries);
  const int wanted_heads = decodes ? 2 : rows / (rows_per_query * seq_len) + 1;
  const int fitting_heads = kMostKeySlots / kBatch / std::max(kKeys, family.page_size);
  const int kv_heads =
      std::max(1, std::min({wanted_heads, fitting_heads, kMaxHeads / family.group_size()}));
  return resized_for_check(problem, seq_len, kv_heads);
}

// Stripes of hidden, plain and mixed blocks. Only the first sequence's rows are aligned.
HostTensor striped_mask(const Shape& shape) {
  constexpr int kStripe = 192, kRowStride = kKeys + 5;
  const DType dtype = shape.mask_dtype();
  const std::size_t width = dtype_bytes(dtype);
  // Hidden, plain, and two values of a mixed block: minus infinity, 0, 1 and -2.
  using Bits = std::array<std::uint32_t, 4>;
  const Bits bits = dtype == DType::boolean ? Bits{0, 1, 1, 0}
                    : dtype == DType::fp16  ? Bits{0xfc00, 0, 0x3c00, 0xc000}
                    : dtype == DType::bf16  ? Bits{0xff80, 0, 0x3f80, 0xc000}
                                            : Bits{0xff800000, 0, 0x3f800000, 0xc0000000};
  const std::int64_t batch_stride = std::int64_t{shape.seq_len} * kRowStride + 1;
  HostTensor mask{
      {nullptr, dtype, 4, {kBatch, 1, shape.seq_len, kKeys}, {batch_stride, 0, kRowStride, 1}},
      std::vector<std::byte>(kBatch * batch_stride * width)};
  for (int row = 0; row < kBatch * shape.seq_len; ++row) {
    const int batch = row / shape.seq_len, query = row % shape.seq_len;
    std::byte* to = &mask.bytes[(batch * batch_stride + std::int64_t{query} * kRowStride) * width];
    for (int key = 0; key < kKeys; ++key, to += width) {
      const int stripe = (batch + query / (2 * kStripe) + key / kStripe) % 3;
      std::memcpy(to, &bits[stripe < 2 ? stripe : 2 + (row + key * key) % 7 / 4], width);
    }
  }
  return mask;
}

// Queries are positive, and so on the whole are the keys of every third block. Those blocks must be
// chosen. The reference is given the table, and the kernel must write the same.
void make_up_choice(const Shape& shape, CheckCase& made) {
  const auto is_marked = [](int column) { return column % 3 == 1; };
  const int rows = kernel::ceil_div(shape.seq_len, shape.block_m),
            columns = kernel::ceil_div(kKeys, shape.block_n);
  made.ranges[kQ] = {0, 1};
  made.scalars[kScale] = 4.0 / shape.head_dim;
  made.scalars[kDensity] = std::floor((columns + 1) / 3.0) / columns;
  made.scalars[kDenseTokens] = 1;

  // 0, 1, 2 and -1.
  const std::array<std::uint16_t, 4> bits =
      shape.dtype == DType::fp16 ? std::array<std::uint16_t, 4>{0, 0x3c00, 0x4000, 0xbc00}
                                 : std::array<std::uint16_t, 4>{0, 0x3f80, 0x4000, 0xbf80};
  const std::int64_t width = std::int64_t{shape.kv_heads} * shape.head_dim;
  std::vector<std::uint16_t> keys(width * kBatch * kKeys);
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    const int column = static_cast<int>(i / width % kKeys) / shape.block_n;
    keys[i] = bits.at(kernel::scramble(i) % 4) ^ (is_marked(column) ? 0 : 0x8000);
  }
  const std::span bytes = std::as_bytes(std::span(keys));
  made.tensors[kK] = {{nullptr,
                       shape.dtype,
                       4,
                       {kBatch, kKeys, shape.kv_heads, shape.head_dim},
                       {kKeys * width, width, shape.head_dim, 1}},
                      {bytes.begin(), bytes.end()}};

  const std::int64_t matrix = std::int64_t{rows} * columns;
  HostTensor& table =
      made.tensors[kBlockMask] = {{nullptr,
                                   DType::boolean,
                                   4,
                                   {kBatch, shape.heads, rows, columns},
                                   {shape.heads * matrix, matrix, columns, 1}},
                                  std::vector<std::byte>(matrix * kBatch * shape.heads)};
  for (std::int64_t i = 0; i < std::ssize(table.bytes); ++i) {
    const int row = static_cast<int>(i % matrix) / columns, column = static_cast<int>(i % columns);
    const int ahead = column * shape.block_n - (row * shape.block_m + kKeys - shape.seq_len);
    const bool is_near = ahead > -2 * shape.block_n && ahead < shape.block_m + shape.block_n;
    table.bytes[i] =
        static_cast<std::byte>(is_marked(column) || is_near || row == 0 || column == 0);
  }
}

void make_up_masks(const Shape& shape, CheckCase& made) {
  made.ranges[kKeyMask] = {0, 5};  // four keys of five are seen
  if (shape.density) make_up_choice(shape, made);
  if (shape.mask != MaskKind::none) made.tensors[kMask] = striped_mask(shape);
  const int columns = kernel::ceil_div(kKeys, shape.block_n);
  made.ranges[kPartialCounts] = made.ranges[kFullCounts] = {1, columns / 2 + 2};
  made.ranges[kPartialIndexes] = made.ranges[kFullIndexes] = {0, columns};
}

void make_up_user_arguments(const UserVariant& variant, CheckCase& made) {
  for (std::size_t slot = kUserTensors; const UserVariant::Tensor& tensor : variant.tensors) {
    made.ranges[slot++] = tensor.range();
  }
  std::ranges::copy(variant.scalars, made.scalars.begin() + kUserScalars);
  // A function need not be defined on values that are made up.
  for (auto& [slot, limit] : made.limits) limit.excuses_nan = true;
}

}  // namespace

Problem resized_for_check(const Problem& problem, int seq_len, int kv_heads) {
  const Shape family(problem);
  Values values = problem.values;
  values["batch"] = kBatch;
  values["seq_len"] = seq_len;
  values["kv_len"] = kKeys;
  values["kv_heads"] = kv_heads;
  values["heads"] = kv_heads * family.group_size();
  if (family.packed) {
    values["total_tokens"] = 2 * seq_len + 1;
    values["total_kv_tokens"] = 2 * kKeys + 1;
  }
  return find_op(problem.op).parse(values);
}

void make_up_inputs(CheckCase& made) {
  const Shape shape(made.problem);
  make_up_masks(shape, made);
  if (shape.variant != nullptr) make_up_user_arguments(*shape.variant, made);
  made.integers = {{kCuSeqlensQ, {0, shape.seq_len, shape.seq_len + 1, shape.total_tokens}},
                   {kCuSeqlensK, {0, kKeys, kKeys + 300, shape.total_kv_tokens}},
                   {kKvLens, {kKeys - 2, 37, 450}}};
  if (shape.page_size > 0) {
    std::vector<int>& table = made.integers[kBlockTable];
    table.resize(std::size_t{kBatch} * kernel::ceil_div(kKeys, shape.page_size));
    std::iota(table.rbegin(), table.rend(), 0);
  }
  if (shape.window > 0) made.scalars[kWindow] = 301;
  for_each_option(shape.options, [&](const Option& option) {
    if (!option.variant) return;
    if (const auto& number = option.variant->number) made.scalars.at(number->slot) = number->strong;
    if (const auto& tensor = option.variant->tensor)
      made.ranges[tensor->slot] = {tensor->least, tensor->beyond};
  });
  made.scalars[kMaxSeqLen] = shape.seq_len;
  made.scalars[kMaxKvLen] = kKeys;
  made.scalars[kDropoutP] = 0.25;
  made.ranges[kKScale] = made.ranges[kVScale] = {0.5, 1.25};
}

CheckCase check_case_of(const Problem& problem, const Config& settings, const Gpu& gpu) {
  CheckCase made{small_problem(problem, settings, gpu)};
  const Precision kept = kept_by(settings);
  made.limits = {{kOut, limit_of(kept)},
                 {kLse, {.rtol = 1e-3, .atol = kept >= Precision::int8 ? 0.1 : 5e-3}}};
  make_up_inputs(made);
  return made;
}

kernel::AttentionReferenceParameters reference_parameters(const Binding& bound,
                                                          const Arguments& call) {
  const auto& tensors = call.tensors;
  const auto size = [&](Slot slot, int axis) {
    return static_cast<int>(tensors[slot].shape.at(axis < 0 ? tensors[slot].rank + axis : axis));
  };
  const auto integers = [&](Slot slot) { return static_cast<const int*>(tensors[slot].data); };
  const Shape& family = bound.shape;
  return {.q = elements_of(tensors[kQ]),
          .k = elements_of(tensors[kK]),
          .v = elements_of(tensors[family.shared_kv ? kK : kV]),
          .out = elements_of(tensors[kOut]),
          .lse = static_cast<float*>(tensors[kLse].data),
          .cu_seqlens_q = integers(kCuSeqlensQ),
          .cu_seqlens_k = integers(kCuSeqlensK),
          .kv_lens = integers(kKvLens),
          .block_table = integers(kBlockTable),
          .key_mask = static_cast<const kernel::u8*>(tensors[kKeyMask].data),
          .tokens = size(kQ, 0) * (family.packed ? 1 : size(kQ, 1)),
          .seq_len = size(kQ, 1),
          .kv_len = family.key_mask ? size(kKeyMask, 1) : bound.shape.kv_len,
          .heads = size(kQ, -2),
          .kv_heads = size(kK, -2),
          .head_dim = family.head_dim,
          .head_dim_v = family.head_dim_v,
          .page_size = family.page_size,
          .pages_per_sequence = size(kBlockTable, 1),
          .causal = family.causal,
          .top_left = family.top_left,
          .window = bound.parameters.window,
          .scale = bound.parameters.scale,
          .mask = bound.parameters.mask.values,
          .mask_type = elements_of(tensors[kMask]).type,
          .block_mask = bound.parameters.block_mask.table,
          .partial_blocks = bound.parameters.block_mask.partial,
          .full_blocks = bound.parameters.block_mask.full,
          .block_m = family.block_m,
          .block_n = family.block_n,
          .approximates = family.density,
          .dropout = bound.parameters.dropout,
          .k_scale = bound.parameters.k_scale,
          .v_scale = bound.parameters.v_scale,
          .v_row_stride = family.shared_kv ? family.head_dim : family.head_dim_v,
          .variants = bound.parameters.variants};
}

Prelude reference_prelude(const Shape& family) {
  Prelude prelude = prelude_of(family.options, family.variant);
  const bool is_wide = std::max(family.head_dim, family.head_dim_v) > 256;
  prelude.text += fmt::format("#define TW_CHANNELS_PER_LANE {}\n", is_wide ? kMaxHeadDim / 32 : 8);
  return prelude;
}

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu) {
  const auto launch = [family](const CheckKernel& kernel, const Arguments& call, CUstream stream) {
    Arguments narrow = call;  // the output may be fp32
    narrow.tensors[kOut].dtype = family.dtype;
    kernel::AttentionReferenceParameters parameters =
        reference_parameters(Binding(family, narrow), call);
    kernel.launch(std::int64_t{32} * parameters.tokens * parameters.heads, &parameters, stream);
  };
  return builtin_reference(check_source("attention", gpu, reference_prelude(family)), launch);
}

}  // namespace tilewright::attention
