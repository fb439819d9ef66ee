#include "ops/rotary/pass_op.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "ops/rotary/binding.h"
#include "ops/tensor_check.h"

namespace tilewright::rotary {
namespace {

constexpr int kMaxHeads = 4096;
constexpr int kMaxHeadDim = 32768;

Keys keys_of(Pass pass) {
  std::vector<Key> keys{
      {.name = "batch", .is_size = true, .most = kMaxSize},
      {.name = "seq_len",
       .aliases = {"seqlen"},
       .published_name = "seqlen",
       .is_size = true,
       .most = kMaxSize},
      {.name = "heads", .aliases = {"num_heads"}, .published_name = "num_heads", .most = kMaxHeads},
      {.name = "head_dim", .least = 2, .most = kMaxHeadDim},
      {.name = "rotary_dim", .least = 0, .most = kMaxHeadDim / 2},
      dtype_key({DType::bf16, DType::fp16, DType::fp32}),
      {.name = "kv_heads", .least = 0, .most = kMaxHeads, .fallback_key = "heads"},
      flag_key("fp32_tables", "complex_tables"),
      flag_key("interleaved"),
      flag_key("in_place"),
      flag_key("position_ids"),
      flag_key("wide_tables"),
      flag_key("complex_tables"),
      {.name = "norm", .choices = {{"none"}, {"rms"}, {"layer"}}, .fallback = "none"},
      flag_key("across_heads"),
  };
  if (pass == Pass::backward) {
    std::erase_if(keys, [](const Key& key) { return key.name == "in_place"; });
  } else {
    keys.insert(
        keys.end(),
        {flag_key("rounds_twice"),
         flag_key("append"),
         flag_key("fp8_cache"),
         {.name = "head_dim_v", .least = 0, .most = kMaxHeadDim, .fallback = std::int64_t{0}}});
  }
  return Keys(std::move(keys));
}

void check_tables(const Problem& problem, const Shape& shape) {
  if (shape.complex_tables && shape.wide_tables) {
    throw Error(ErrorKind::usage,
                "complex_tables have a column for each pair, so they are not wide_tables");
  }
  if (shape.rotary_dim > 0) return;
  if (shape.norm == Norm::none && !shape.append)
    throw Error(ErrorKind::usage, "rotary_dim can be 0 only with a norm, or with append");
  for (const char* flag :
       {"fp32_tables", "interleaved", "position_ids", "wide_tables", "complex_tables"}) {
    if (problem.flag(flag)) throw Error(ErrorKind::usage, "{} needs a rotary_dim above 0", flag);
  }
}

void check_norm(const Shape& shape) {
  if (shape.norm == Norm::none && (shape.across_heads || shape.rounds_twice)) {
    throw Error(ErrorKind::usage, "across_heads and rounds_twice need norm=rms or norm=layer");
  }
  if (const int width = shape.norm_width(std::max(shape.heads, shape.kv_heads));
      width > kMaxHeadDim) {
    throw Error(ErrorKind::usage, "a norm takes at most {} channels, not {}", kMaxHeadDim, width);
  }
}

void check_append(const Shape& shape) {
  if (!shape.append && (shape.fp8_cache || shape.head_dim_v > 0)) {
    throw Error(ErrorKind::usage, "fp8_cache and head_dim_v need append=1");
  }
  if (shape.append && (shape.in_place || shape.kv_heads == 0)) {
    throw Error(ErrorKind::usage, "append needs kv_heads above 0, and does not go with in_place");
  }
}

}  // namespace

PassOp::PassOp(const char* name, Pass pass, int launch_version)
    : Op(name, keys_of(pass), BuiltinTemplates{name, launch_version}.load()), pass_(pass) {}

void PassOp::check_scalars(const Problem& /*problem*/, const Arguments& arguments) const {
  check_norm_scalars(arguments);
}

double PassOp::distance(const Problem& wanted, const Problem& tuned, const Config& /*winner*/,
                        const Gpu& /*gpu*/) const {
  return std::abs(std::log2(work(wanted).bytes / work(tuned).bytes));
}

std::vector<Buffer> PassOp::table_buffers(const Shape& shape) {
  std::vector<Buffer> all;
  if (shape.rotary_dim > 0) {
    const std::vector<std::int64_t> sizes{shape.seq_len, 1, shape.table_columns()};
    all.push_back({kCos, "cos", shape.table_dtype, sizes});
    if (!shape.complex_tables) all.push_back({kSin, "sin", shape.table_dtype, sizes});
  }
  if (shape.position_ids) {
    all.push_back({kPositionIds, "position_ids", DType::int64, {shape.batch, shape.seq_len}});
  }
  return all;
}

void PassOp::check(const Problem& problem) const {
  const Shape shape(problem);
  check_tokens(std::int64_t{shape.batch} * shape.seq_len);
  if (2 * shape.rotary_dim > shape.head_dim) {
    throw Error(ErrorKind::usage, "rotary_dim counts pairs, so it is at most {} here, not {}",
                shape.head_dim / 2, shape.rotary_dim);
  }
  check_tables(problem, shape);
  check_norm(shape);
  check_append(shape);
}

Parameters PassOp::constants(const Problem& problem) const {
  const Shape shape(problem);
  return {{"backward", pass_ == Pass::backward},
          {"heads", shape.heads},
          {"kv_heads", shape.kv_heads},
          {"head_dim", shape.head_dim},
          {"rotary_dim", shape.rotary_dim},
          {"fp16", shape.dtype == DType::fp16},
          {"fp32", shape.dtype == DType::fp32},
          {"fp32_tables", shape.table_dtype == DType::fp32},
          {"interleaved", shape.interleaved},
          {"in_place", shape.in_place},
          {"position_ids", shape.position_ids},
          {"wide_tables", shape.wide_tables},
          {"complex_tables", shape.complex_tables},
          {"has_norm", shape.norm != Norm::none},
          {"centres", shape.norm == Norm::layer},
          {"across_heads", shape.across_heads},
          {"rounds_twice", shape.rounds_twice},
          {"append", shape.append},
          {"fp8_cache", shape.fp8_cache},
          {"head_dim_v", shape.head_dim_v},
          {"widest_vector", widest_vector(shape)}};
}

CallSizes TokenSizes::of_call(const Arguments& arguments) const {
  return {size_at(arguments.tensors.at(slot_), 0), size_at(arguments.tensors.at(slot_), 1)};
}

CallSizes TokenSizes::of_problem(const Problem& problem) const {
  return {problem.integer("batch"), problem.integer("seq_len")};
}

}  // namespace tilewright::rotary
