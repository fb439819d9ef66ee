#include "ops/attention/pass_op.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "ops/attention/binding.h"
#include "ops/attention/options.h"
#include "ops/attention/user_variant.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {
namespace {

void check_packing(const Shape& shape) {
  if (!shape.packed) {
    if (shape.total_tokens != 0 || shape.total_kv_tokens != 0) {
      throw Error(ErrorKind::usage, "total_tokens and total_kv_tokens need packed=1");
    }
    return;
  }
  const auto check_total = [&](const char* name, int total, int longest) {
    const std::int64_t most = std::int64_t{longest} * shape.batch;
    if (total < longest || total > most) {
      throw Error(ErrorKind::usage, "with packed=1, {} must be from {} to {} here, not {}", name,
                  longest, most, total);
    }
  };
  check_total("total_tokens", shape.total_tokens, shape.seq_len);
  if (shape.page_size == 0) check_total("total_kv_tokens", shape.total_kv_tokens, shape.kv_len);
}

void check_blocks(const Shape& shape) {
  if (shape.block_mask && shape.block_lists) {
    throw Error(ErrorKind::usage, "block_mask and block_lists say the same thing; give one");
  }
  if (!shape.has_blocks() && (shape.uses("block_m") || shape.uses("block_n"))) {
    throw Error(ErrorKind::usage, "block_m and block_n need block_mask=1 or block_lists=1");
  }
  if (shape.block_n % 16 != 0) {
    throw Error(ErrorKind::unsupported, "block_n must be a multiple of 16, not {}", shape.block_n);
  }
}

void check_density(const Shape& shape) {
  constexpr int kMostChannels = 128;
  if (!shape.density) return;
  // Under a causal mask, a block's later queries would have a say in what its earlier ones see.
  if (!shape.uses_only({"density", "lse", "block_mask", "block_m", "block_n", "key_mask"})) {
    throw Error(ErrorKind::unsupported,
                "density goes with no other option than key_mask, block_m and block_n");
  }
  if (shape.head_dim > kMostChannels) {
    throw Error(ErrorKind::unsupported, "with density, head_dim is at most {}, not {}",
                kMostChannels, shape.head_dim);
  }
  for (const int side : {shape.block_m, shape.block_n}) {
    if (side != 64 && side != 128)
      throw Error(ErrorKind::unsupported, "with density, a block's side is 64 or 128, not {}",
                  side);
  }
}

// What a tile's side must divide. Smaller blocks than any tile share the smallest.
int grain_of(int block_side) { return block_side % 64 == 0 ? block_side : 64; }

}  // namespace

std::vector<Key> shared_keys() {
  std::vector<Key> keys{
      {.name = "batch", .is_size = true, .most = kMaxSize},
      {.name = "seq_len", .aliases = {"seqlen"}, .is_size = true, .most = kMaxSize},
      {.name = "heads", .aliases = {"num_heads"}, .most = kMaxHeads},
      {.name = "head_dim", .least = 8, .most = kMaxHeadDim},
      dtype_key({DType::bf16, DType::fp16}),
      {.name = "kv_len", .is_size = true, .most = kMaxSize, .fallback_key = "seq_len"},
      {.name = "kv_heads", .most = kMaxHeads, .fallback_key = "heads"},
  };
  for (const Option& option : all_options()) keys.push_back(option.key);
  keys.push_back({.name = "total_tokens",
                  .is_size = true,
                  .least = 0,
                  .most = kMaxSize,
                  .fallback = std::int64_t{0}});
  keys.push_back({.name = "total_kv_tokens",
                  .is_size = true,
                  .least = 0,
                  .most = kMaxSize,
                  .fallback_key = "total_tokens"});
  return keys;
}

std::vector<Buffer> buffers_of(const Shape& s) {
  using Axes = std::vector<std::int64_t>;
  const Axes queries = s.packed ? Axes{s.total_tokens, s.heads} : Axes{s.batch, s.seq_len, s.heads};
  Axes keys = s.packed ? Axes{s.total_kv_tokens, s.kv_heads} : Axes{s.batch, s.kv_len, s.kv_heads};
  if (s.page_size > 0) {
    keys = {std::int64_t{s.batch} * kernel::ceil_div(s.kv_len, s.page_size), s.page_size,
            s.kv_heads};
  }
  const auto with = [](Axes axes, int channels) {
    axes.push_back(channels);
    return axes;
  };
  std::vector<Buffer> all{{kQ, "q", s.dtype, with(queries, s.head_dim)},
                          {kK, "k", s.kv_dtype(), with(keys, s.head_dim)},
                          {kV, "v", s.kv_dtype(), with(keys, s.head_dim_v)},
                          {kOut, "out", s.dtype, with(queries, s.head_dim_v), true}};
  if (s.shared_kv) all.erase(all.begin() + kV);
  for_each_option(s.options, [&](const Option& option) {
    if (option.add_buffers != nullptr) option.add_buffers(s, all);
    if (!option.variant || !option.variant->tensor) return;
    const Variant::Tensor& tensor = *option.variant->tensor;
    all.push_back({tensor.slot, option.key.name, DType::fp32, tensor.sizes(s)});
  });
  return all;
}

void PassOp::read_files(Values& typed, const std::string& folder) const {
  const auto found = typed.find("variant");
  if (found == typed.end()) return;
  const std::string word = to_string(found->second);
  if (word.find_first_of("./") == word.npos) return;
  found->second = read_variant(std::filesystem::path(folder) / word).name;
}

bool PassOp::has_private_source(const Problem& problem) const {
  return problem.values.contains("variant");
}

void PassOp::check_scalars(const Problem& problem, const Arguments& arguments) const {
  kernel::AttentionParameters parameters{};
  const Shape shape(problem);
  bind_scalars(shape, arguments, parameters);
  if (shape.density) density_of(arguments);
}

// A cubin knows only how many heads share their keys, and whether there is a window.
Problem PassOp::kin(const Problem& problem) const {
  Problem family = keys().family(problem);
  const int heads = family.size("heads");
  family.values["heads"] = heads / family.size("kv_heads", heads);
  family.values["kv_heads"] = 1;
  if (family.flag("window")) family.values["window"] = 1;
  return family;
}

// With fewer heads. The cubin is the same, since it knows only how many share their keys.
Problem PassOp::screening_problem(const Problem& problem) const {
  constexpr double kEnoughOperations = 3e12;
  const Shape shape(problem);
  const double share = kEnoughOperations / work(problem).operations;
  if (share > 0.5) return problem;
  const auto kv_heads = static_cast<std::int64_t>(std::ceil(share * shape.kv_heads));
  Values values = problem.values;
  values["kv_heads"] = kv_heads;
  values["heads"] = kv_heads * shape.group_size();
  return parse(values);
}

void PassOp::check(const Problem& problem) const {
  const Shape shape(problem);
  for (const auto& [name, size] :
       {std::pair("head_dim", shape.head_dim), std::pair("head_dim_v", shape.head_dim_v)}) {
    if (const int unit = shape.fp8_cache ? 16 : 8; size % unit != 0)
      throw Error(ErrorKind::unsupported, "{} must be a multiple of {}, not {}", name, unit, size);
  }
  if (shape.heads % shape.kv_heads != 0) {
    throw Error(ErrorKind::usage, "heads ({}) must be a multiple of kv_heads ({})", shape.heads,
                shape.kv_heads);
  }
  if (shape.head_dim_v > kMaxHeadDimV) {
    throw Error(ErrorKind::unsupported, "head_dim_v must be at most {}, not {}", kMaxHeadDimV,
                shape.head_dim_v);
  }
  if (shape.shared_kv && shape.head_dim_v > shape.head_dim) {
    throw Error(ErrorKind::usage, "with shared_kv, v is a part of k, so head_dim_v is at most {}",
                shape.head_dim);
  }
  if (shape.top_left && !shape.causal && shape.window == 0) {
    throw Error(ErrorKind::usage, "top_left aligns a mask, so it needs causal=1 or a window");
  }
  check_packing(shape);
  check_blocks(shape);
  check_density(shape);
  check_rows(shape);
}

Parameters PassOp::constants(const Problem& problem) const {
  const Shape shape(problem);
  const int group_size = shape.group_size();
  const auto channels = [](int head_dim) { return 16 * kernel::ceil_div(head_dim, 16); };
  const auto panels = [](int head_dim) { return kernel::ceil_div(head_dim, 64); };
  const int widest = std::max(shape.head_dim, shape.head_dim_v);
  Parameters all{{"head_dim", shape.head_dim},
                 {"head_dim_v", shape.head_dim_v},
                 {"qk_channels", channels(shape.head_dim)},
                 {"v_channels", channels(shape.head_dim_v)},
                 {"channels", channels(widest)},
                 {"qk_panels", panels(shape.head_dim)},
                 {"v_panels", panels(shape.head_dim_v)},
                 {"panels", panels(widest)},
                 {"group_size", group_size},
                 {"power_of_two_in_group", group_size & -group_size},
                 {"fp16", shape.dtype == DType::fp16},
                 {"page_size", shape.page_size},
                 {"power_of_two_in_page", shape.page_size & -shape.page_size},
                 {"mask_bytes", shape.uses("mask") ? dtype_bytes(shape.mask_dtype()) : 0},
                 {"block_m", shape.block_m},
                 {"block_n", shape.block_n},
                 {"has_lengths", shape.has_lengths()},
                 {"has_blocks", shape.has_blocks()},
                 {"block_rows", grain_of(shape.block_m)},
                 {"block_keys", grain_of(shape.block_n)},
                 {"equal_tiles", shape.has_equal_tiles()}};
  // Of every other option, a kernel knows only whether it is on.
  for (const Option& option : all_options())
    all.emplace(option.key.name, shape.uses(option.key.name));
  return all;
}

std::string PassOp::prelude(const Problem& problem) const {
  const Shape shape(problem);
  return prelude_of(shape.options, shape.variant).text;
}

}  // namespace tilewright::attention
