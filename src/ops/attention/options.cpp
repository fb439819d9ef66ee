#include "ops/attention/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numbers>
#include <numeric>

#include "core/error.h"
#include "ops/attention/user_variant.h"
#include "ops/expression.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {
namespace {

using Buffers = std::vector<Buffer>;
using kernel::ceil_div;

Key count_key(std::string name, std::int64_t most) {
  return {.name = std::move(name), .least = 0, .most = most, .fallback = std::int64_t{0}};
}

void add_lse(const Shape& s, Buffers& all) {
  using Axes = std::vector<std::int64_t>;
  all.push_back({kLse, "lse", DType::fp32,
                 s.packed ? Axes{s.heads, s.total_tokens} : Axes{s.batch, s.heads, s.seq_len},
                 true});
}

void add_key_mask(const Shape& s, Buffers& all) {
  all.push_back({kKeyMask, "key_mask", DType::boolean, {s.batch, s.kv_len}});
}

void add_kv_lens(const Shape& s, Buffers& all) {
  all.push_back({kKvLens, "kv_lens", DType::int32, {s.batch}});
}

void add_block_table(const Shape& s, Buffers& all) {
  all.push_back(
      {kBlockTable, "block_table", DType::int32, {s.batch, ceil_div(s.kv_len, s.page_size)}});
}

void add_cu_seqlens(const Shape& s, Buffers& all) {
  all.push_back({kCuSeqlensQ, "cu_seqlens_q", DType::int32, {s.batch + 1}});
  if (s.page_size == 0) all.push_back({kCuSeqlensK, "cu_seqlens_k", DType::int32, {s.batch + 1}});
}

Key mask_key() {
  return {.name = "mask",
          .choices = {{"none", {"none", "0", "false"}},
                      {"bool", {"bool", "boolean", "1", "true"}},
                      {"additive"},
                      {"fp32", {"fp32", "float32"}}},
          .fallback = "none"};
}

Key block_key(std::string name) {
  return {.name = std::move(name),
          .least = 16,
          .most = kMaxSize,
          .fallback = std::int64_t{kUsualBlockSide}};
}

// A tuning's mask is a bias for each head, or a sequence's own. One that would be huge is by key.
void add_mask(const Shape& s, Buffers& all) {
  constexpr double kMostElements = 1 << 28;
  const bool is_bias = s.mask != MaskKind::boolean;
  std::vector<std::int64_t> sizes{is_bias ? 1 : s.batch, is_bias ? s.heads : 1, s.seq_len,
                                  s.kv_len};
  for (int axis = 0; axis < 3; ++axis) {
    const double elements = std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
    if (elements > kMostElements) sizes[axis] = 1;
  }
  all.push_back({kMask, "mask", s.mask_dtype(), sizes});
}

void add_block_mask(const Shape& s, Buffers& all) {
  all.push_back({kBlockMask,
                 "block_mask",
                 DType::boolean,
                 {s.density ? s.batch : 1, s.heads, ceil_div(s.seq_len, s.block_m),
                  ceil_div(s.kv_len, s.block_n)},
                 s.density});
}

void add_block_lists(const Shape& s, Buffers& all) {
  const int rows = ceil_div(s.seq_len, s.block_m), columns = ceil_div(s.kv_len, s.block_n);
  all.push_back({kPartialCounts, "kv_num_blocks", DType::int32, {1, 1, rows}});
  all.push_back({kPartialIndexes, "kv_indices", DType::int32, {1, 1, rows, columns}});
  all.push_back({kFullCounts, "full_kv_num_blocks", DType::int32, {1, 1, rows}});
  all.push_back({kFullIndexes, "full_kv_indices", DType::int32, {1, 1, rows, columns}});
}

// Their true sizes are the caller's, and an index past a made-up one's end reads its last element.
void add_user_tensors(const Shape& s, Buffers& all) {
  if (s.variant == nullptr) return;
  constexpr std::array<std::int64_t, kMaxRank> kSides{4096, 256, 32, 16, 8, 6};
  for (std::size_t index = 0; const auto& [dtype, rank] : s.variant->tensors) {
    all.push_back({kUserTensors + index, fmt::format("the variant's tensor {}", index),
                   dtype.value_or(DType::int64),
                   std::vector<std::int64_t>(rank, kSides.at(rank - 1))});
    ++index;
  }
}

void add_dropout_seed(const Shape& /*shape*/, Buffers& all) {
  all.push_back({kDropoutSeed, "dropout_seed", DType::int64, {1}});
}

void add_scales(const Shape& s, Buffers& all) {
  all.push_back({kKScale, "k_scale", DType::fp32, {s.kv_heads}});
  all.push_back({kVScale, "v_scale", DType::fp32, {s.kv_heads}});
}

std::string variant_file(std::string_view name) {
  return fmt::format("attention/variants/{}.cuh", name);
}

std::array<float, 2> prepare_softcap(double cap) {
  // The kernels' tanh is good to about 2e-7, and the cap multiplies that error.
  constexpr double kLargestCap = 1000;
  if (cap > kLargestCap) {
    throw Error(ErrorKind::unsupported, "softcap must be at most {}, not {}", kLargestCap, cap);
  }
  return {positive_float("softcap", cap, cap),
          positive_float("softcap", cap, 2 * std::numbers::log2e / cap)};
}

}  // namespace

std::vector<std::int64_t> Variant::Tensor::sizes(const Shape& shape) const {
  std::vector<std::int64_t> all(axes.size());
  std::ranges::transform(axes, all.begin(), [&](int Shape::* axis) { return shape.*axis; });
  return all;
}

std::span<const Option> all_options() {
  static const std::vector<Option> options{
      {.key = flag_key("causal")},
      {.key = flag_key("top_left")},
      {.key = count_key("window", kMaxWindow)},
      {.key = flag_key("softcap"),
       .keeps_tiles_equal = true,
       .variant = Variant{.hook = "score_variants",
                          .number = Variant::Number{.slot = kSoftcap,
                                                    .typical = 30,
                                                    .strong = 2,
                                                    .prepare = prepare_softcap}}},
      {.key = flag_key("sinks"),
       .keeps_tiles_equal = true,
       .variant =
           Variant{.hook = "row_variants",
                   .tensor =
                       Variant::Tensor{
                           .slot = kSinks, .axes = {&Shape::heads}, .least = 2, .beyond = 8}}},
      {.key = flag_key("lse", "density"), .keeps_tiles_equal = true, .add_buffers = add_lse},
      {.key = flag_key("key_mask"), .add_buffers = add_key_mask},
      {.key = flag_key("kv_lens", "page_size"), .add_buffers = add_kv_lens},
      {.key = count_key("page_size", kMaxSize), .add_buffers = add_block_table},
      {.key = flag_key("packed"), .add_buffers = add_cu_seqlens},
      {.key = {.name = "head_dim_v", .least = 8, .most = kMaxHeadDim, .fallback_key = "head_dim"},
       .keeps_tiles_equal = true},
      {.key = mask_key(), .add_buffers = add_mask},
      {.key = flag_key("block_mask", "density"), .add_buffers = add_block_mask},
      {.key = flag_key("block_lists"), .add_buffers = add_block_lists},
      {.key = block_key("block_m")},
      {.key = block_key("block_n")},
      {.key = {.name = "variant", .check_word = check_variant_name, .fallback = "none"},
       .keeps_tiles_equal = true,
       .add_buffers = add_user_tensors},
      {.key = flag_key("dropout"), .keeps_tiles_equal = true, .add_buffers = add_dropout_seed},
      {.key = flag_key("fp8_cache"), .add_buffers = add_scales},
      {.key = flag_key("shared_kv"), .keeps_tiles_equal = true},
      {.key = flag_key("deterministic"), .keeps_tiles_equal = true},
      {.key = flag_key("density")},
  };
  return options;
}

// A problem leaves out the keys that are at their default.
std::uint32_t options_of(const Problem& problem) {
  std::uint32_t options = 0;
  for (std::uint32_t bit = 1; const Option& option : all_options()) {
    const Key& key = option.key;
    if (problem.values.contains(key.name) || problem.values.contains(key.implied_by))
      options |= bit;
    bit <<= 1U;
  }
  return options;
}

Prelude prelude_of(std::uint32_t options, const UserVariant* user) {
  Prelude prelude;
  std::vector<std::string> types;
  const auto include = [&](std::string_view name) {
    prelude.files.push_back(variant_file(name));
    prelude.text += fmt::format("#include \"{}\"\n", prelude.files.back());
  };
  if (user != nullptr) prelude.text += "#define HAS_USER_VARIANT\n";
  for_each_option(options, [&](const Option& option) {
    if (option.key.name == "variant" && user == nullptr) {
      throw Error(ErrorKind::unsupported,
                  "the variant's source is not on this machine: give its file, or first run the "
                  "program that uses it");
    }
    if (!option.variant) return;
    include(option.key.name);
    types.push_back(camel_case(option.key.name));
  });
  if (user != nullptr) {
    include("user");
    prelude.text +=
        fmt::format("namespace tilewright_user {{\n#line 1 \"variant\"\n{}\n}}\n", user->source);
    types.emplace_back("tilewright_user::Function");
  }
  prelude.text += fmt::format("#define TW_VARIANTS {}\n", fmt::join(types, ", "));
  return prelude;
}

std::vector<std::string> variant_files() {
  std::vector<std::string> files{variant_file("user")};
  for (const Option& option : all_options()) {
    if (option.variant) files.push_back(variant_file(option.key.name));
  }
  return files;
}

}  // namespace tilewright::attention
