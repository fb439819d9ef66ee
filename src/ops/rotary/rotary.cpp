#include "ops/rotary/rotary.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/names.h"
#include "ops/rotary/binding.h"
#include "ops/rotary/check.h"
#include "ops/rotary/plan.h"
#include "ops/tensor_check.h"

namespace tilewright::rotary {
namespace {

constexpr int kLaunchVersion = 2;
constexpr int kMaxHeads = 4096;
constexpr int kMaxHeadDim = 32768;

Keys rotary_keys() {
  return Keys({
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
      flag_key("rounds_twice"),
  });
}

void check_tables(const Problem& problem, const Shape& shape) {
  if (shape.complex_tables && shape.wide_tables) {
    throw Error(ErrorKind::usage,
                "complex_tables have a column for each pair, so they are not wide_tables");
  }
  if (shape.rotary_dim > 0) return;
  if (shape.norm == Norm::none)
    throw Error(ErrorKind::usage, "rotary_dim can be 0 only with a norm");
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

class RotarySizes final : public SizeReader {
 public:
  using SizeReader::SizeReader;

  [[nodiscard]] CallSizes of_call(const Arguments& arguments) const override {
    return {size_at(arguments.tensors[kQ], 0), size_at(arguments.tensors[kQ], 1)};
  }
  void check(const Arguments& arguments) const override {
    bind(Shape(smallest_problem()), arguments);
  }
  [[nodiscard]] CallSizes of_problem(const Problem& problem) const override {
    return {problem.integer("batch"), problem.integer("seq_len")};
  }
};

class RotaryOp final : public Op {
 public:
  RotaryOp() : Op("rotary", rotary_keys(), BuiltinTemplates{"rotary", kLaunchVersion}.load()) {}

  [[nodiscard]] std::unique_ptr<SizeReader> size_reader(const Problem& family) const override {
    return std::make_unique<RotarySizes>(keys(), family);
  }

  void check_scalars(const Problem& /*problem*/, const Arguments& arguments) const override {
    check_norm_scalars(arguments);
  }

  [[nodiscard]] std::unique_ptr<Plan> load(const Problem& problem, const Config& config,
                                           const Gpu& gpu,
                                           const std::string& cubin) const override {
    return load_plan(Shape(problem), settings(problem, config, gpu), gpu, cubin);
  }

  [[nodiscard]] CheckCase check_case(const Problem& problem, const Config& /*config*/,
                                     const Gpu& /*gpu*/) const override {
    return check_case_of(problem);
  }

  [[nodiscard]] ReferenceKernel reference_kernel(const Problem& problem,
                                                 const Gpu& gpu) const override {
    return reference_kernel_of(Shape(problem), gpu);
  }

  [[nodiscard]] double distance(const Problem& wanted, const Problem& tuned,
                                const Config& /*winner*/, const Gpu& /*gpu*/) const override {
    return std::abs(std::log2(work(wanted).bytes / work(tuned).bytes));
  }

  [[nodiscard]] std::vector<Buffer> buffers(const Problem& problem) const override {
    const Shape shape(problem);
    std::vector<Buffer> all;
    const auto add_turned = [&](Slot in, Slot out, const std::string& name, int heads) {
      const std::vector<std::int64_t> sizes{shape.batch, shape.seq_len, heads, shape.head_dim};
      all.push_back({in, name, shape.dtype, sizes, shape.in_place});
      if (!shape.in_place) all.push_back({out, name + "_out", shape.dtype, sizes, true});
      if (shape.norm == Norm::none) return;
      const std::vector<std::int64_t> width{shape.norm_width(heads)};
      all.push_back({in == kQ ? kQNorm : kKNorm, name + "_norm", shape.dtype, width});
      if (shape.norm != Norm::layer) return;
      all.push_back({in == kQ ? kQBias : kKBias, name + "_bias", shape.dtype, width});
    };
    add_turned(kQ, kQOut, "q", shape.heads);
    if (shape.kv_heads > 0) add_turned(kK, kKOut, "k", shape.kv_heads);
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

  [[nodiscard]] Work work(const Problem& problem) const override {
    const Shape shape(problem);
    const double rows = 1.0 * shape.batch * shape.seq_len * (shape.heads + shape.kv_heads);
    const bool has_norm = shape.norm != Norm::none;
    const int channels = shape.in_place && !has_norm ? 2 * shape.rotary_dim : shape.head_dim;
    return {.operations = rows * (6 * shape.rotary_dim + (has_norm ? 4 * shape.head_dim : 0)),
            .bytes = 2 * rows * channels * dtype_bytes(shape.dtype)};
  }

 protected:
  void check(const Problem& problem) const override {
    const Shape shape(problem);
    check_tokens(std::int64_t{shape.batch} * shape.seq_len);
    if (2 * shape.rotary_dim > shape.head_dim) {
      throw Error(ErrorKind::usage, "rotary_dim counts pairs, so it is at most {} here, not {}",
                  shape.head_dim / 2, shape.rotary_dim);
    }
    check_tables(problem, shape);
    check_norm(shape);
  }

  [[nodiscard]] Parameters constants(const Problem& problem) const override {
    const Shape shape(problem);
    return {{"heads", shape.heads},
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
            {"widest_vector", widest_vector(shape)}};
  }

  [[nodiscard]] Parameters sizes(const Problem& /*problem*/) const override { return {}; }
};

}  // namespace

Shape::Shape(const Problem& problem)
    : batch(problem.size("batch")),
      seq_len(problem.size("seq_len")),
      heads(problem.size("heads")),
      kv_heads(problem.size("kv_heads", heads)),
      head_dim(problem.size("head_dim")),
      rotary_dim(problem.size("rotary_dim")),
      dtype(parse_dtype(problem.text("dtype"))),
      table_dtype(problem.flag("fp32_tables") || problem.flag("complex_tables") ? DType::fp32
                                                                                : dtype),
      interleaved(problem.flag("interleaved")),
      in_place(problem.flag("in_place")),
      position_ids(problem.flag("position_ids")),
      wide_tables(problem.flag("wide_tables")),
      complex_tables(problem.flag("complex_tables")),
      norm(parse_name<Norm>(problem.text("norm", "none"), "norm")),
      across_heads(problem.flag("across_heads")),
      rounds_twice(problem.flag("rounds_twice")) {}

const Op& op() {
  static const RotaryOp instance;
  return instance;
}

}  // namespace tilewright::rotary
