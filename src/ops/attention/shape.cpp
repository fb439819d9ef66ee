#include <algorithm>

#include "core/error.h"
#include "core/names.h"
#include "ops/attention/options.h"
#include "ops/attention/user_variant.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {

Shape::Shape(const Problem& problem)
    : options(options_of(problem)),
      batch(problem.size("batch")),
      seq_len(problem.size("seq_len")),
      kv_len(problem.size("kv_len", seq_len)),
      heads(problem.size("heads")),
      kv_heads(problem.size("kv_heads", heads)),
      head_dim(problem.size("head_dim")),
      head_dim_v(problem.size("head_dim_v", head_dim)),
      dtype(parse_dtype(problem.text("dtype"))),
      causal(problem.flag("causal")),
      top_left(problem.flag("top_left")),
      window(problem.size("window")),
      lse(problem.flag("lse") || problem.flag("density")),
      key_mask(problem.flag("key_mask")),
      kv_lens(problem.flag("kv_lens") || problem.flag("page_size")),
      page_size(problem.size("page_size")),
      packed(problem.flag("packed")),
      total_tokens(problem.size("total_tokens")),
      total_kv_tokens(problem.size("total_kv_tokens", total_tokens)),
      mask(parse_name<MaskKind>(problem.text("mask", "none"), "mask")),
      block_mask(problem.flag("block_mask") || problem.flag("density")),
      block_lists(problem.flag("block_lists")),
      block_m(problem.size("block_m", kUsualBlockSide)),
      block_n(problem.size("block_n", kUsualBlockSide)),
      density(problem.flag("density")),
      dropout(problem.flag("dropout")),
      fp8_cache(problem.flag("fp8_cache")),
      shared_kv(problem.flag("shared_kv")),
      deterministic(problem.flag("deterministic")),
      variant(problem.values.contains("variant") ? find_variant(problem.text("variant"))
                                                 : nullptr) {}

DType Shape::mask_dtype() const {
  if (mask == MaskKind::additive) return dtype;
  return mask == MaskKind::fp32 ? DType::fp32 : DType::boolean;
}

bool Shape::has_equal_tiles() const {
  bool are_equal = true;
  for_each_option(options, [&](const Option& option) { are_equal &= option.keeps_tiles_equal; });
  return are_equal;
}

bool Shape::uses(std::string_view option) const {
  bool is_on = false;
  for_each_option(options, [&](const Option& each) { is_on |= each.key.name == option; });
  return is_on;
}

bool Shape::uses_only(std::initializer_list<std::string_view> allowed) const {
  bool are_allowed = true;
  for_each_option(options, [&](const Option& option) {
    are_allowed &= std::ranges::count(allowed, option.key.name) != 0;
  });
  return are_allowed;
}

void check_rows(const Shape& shape) {
  // Each sequence of a packed batch may add an empty tile.
  const double rows =
      static_cast<double>(shape.tokens() + (shape.packed ? shape.batch : 0)) * shape.heads;
  if (rows > static_cast<double>(kMaxSize)) {
    throw Error(ErrorKind::usage, "tokens times heads is {:.0f}; the limit is {}", rows, kMaxSize);
  }
}

}  // namespace tilewright::attention
