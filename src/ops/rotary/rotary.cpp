#include "ops/rotary/rotary.h"

#include <algorithm>

#include "core/names.h"
#include "ops/rotary/binding.h"
#include "ops/rotary/check.h"
#include "ops/rotary/pass_op.h"
#include "ops/rotary/plan.h"

namespace tilewright::rotary {
namespace {

constexpr int kLaunchVersion = 3;

// A tuning's cache has a page for each sequence, and no slot to spare.
void add_cache_buffers(const Shape& shape, std::vector<Buffer>& all) {
  const auto heads_of = [&](int channels) {
    return std::vector<std::int64_t>{shape.batch, shape.seq_len, shape.kv_heads, channels};
  };
  all.push_back({kSlots, "slots", DType::int32, {shape.batch, shape.seq_len}});
  all.push_back({kKCache, "k_cache", shape.cache_dtype(), heads_of(shape.head_dim), true});
  if (shape.fp8_cache) all.push_back({kKScale, "k_scale", DType::fp32, {shape.kv_heads}});
  if (shape.head_dim_v == 0) return;
  all.push_back({kV, "v", shape.dtype, heads_of(shape.head_dim_v)});
  all.push_back({kVCache, "v_cache", shape.cache_dtype(), heads_of(shape.head_dim_v), true});
  if (shape.fp8_cache) all.push_back({kVScale, "v_scale", DType::fp32, {shape.kv_heads}});
}

class RotarySizes final : public TokenSizes {
 public:
  using TokenSizes::TokenSizes;

  void check(const Arguments& arguments) const override {
    bind(Shape(smallest_problem()), arguments);
  }
};

class RotaryOp final : public PassOp {
 public:
  RotaryOp() : PassOp("rotary", Pass::forward, kLaunchVersion) {}

  [[nodiscard]] std::unique_ptr<SizeReader> size_reader(const Problem& family) const override {
    return std::make_unique<RotarySizes>(keys(), family, kQ);
  }

  [[nodiscard]] std::unique_ptr<Plan> load(const Problem& problem, const Config& config,
                                           const Gpu& gpu,
                                           const std::string& cubin) const override {
    return load_plan(Shape(problem), bind, settings(problem, config, gpu), gpu, cubin);
  }

  [[nodiscard]] CheckCase check_case(const Problem& problem, const Config& /*config*/,
                                     const Gpu& /*gpu*/) const override {
    return check_case_of(problem);
  }

  [[nodiscard]] ReferenceKernel reference_kernel(const Problem& problem,
                                                 const Gpu& gpu) const override {
    return reference_kernel_of(Shape(problem), gpu);
  }

  [[nodiscard]] std::vector<Buffer> buffers(const Problem& problem) const override {
    const Shape shape(problem);
    std::vector<Buffer> all;
    const auto add_turned = [&](Slot in, Slot out, const std::string& name, int heads) {
      const std::vector<std::int64_t> sizes{shape.batch, shape.seq_len, heads, shape.head_dim};
      all.push_back({in, name, shape.dtype, sizes, shape.in_place});
      const bool goes_to_cache = shape.append && in == kK;
      if (!shape.in_place && !goes_to_cache)
        all.push_back({out, name + "_out", shape.dtype, sizes, true});
      if (shape.norm == Norm::none) return;
      const std::vector<std::int64_t> width{shape.norm_width(heads)};
      all.push_back({in == kQ ? kQNorm : kKNorm, name + "_norm", shape.dtype, width});
      if (shape.norm != Norm::layer) return;
      all.push_back({in == kQ ? kQBias : kKBias, name + "_bias", shape.dtype, width});
    };
    add_turned(kQ, kQOut, "q", shape.heads);
    if (shape.kv_heads > 0) add_turned(kK, kKOut, "k", shape.kv_heads);
    if (shape.append) add_cache_buffers(shape, all);
    std::ranges::copy(table_buffers(shape), std::back_inserter(all));
    return all;
  }

  [[nodiscard]] Work work(const Problem& problem) const override {
    const Shape shape(problem);
    const double rows = 1.0 * shape.batch * shape.seq_len * (shape.heads + shape.kv_heads);
    const bool has_norm = shape.norm != Norm::none;
    const int channels = shape.in_place && !has_norm ? 2 * shape.rotary_dim : shape.head_dim;
    const double values = 1.0 * shape.batch * shape.seq_len * shape.kv_heads * shape.head_dim_v;
    return {.operations = rows * (6 * shape.rotary_dim + (has_norm ? 4 * shape.head_dim : 0)),
            .bytes = 2 * (rows * channels + values) * dtype_bytes(shape.dtype)};
  }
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
      rounds_twice(problem.flag("rounds_twice")),
      append(problem.flag("append")),
      fp8_cache(problem.flag("fp8_cache")),
      head_dim_v(problem.size("head_dim_v")) {}

const Op& op() {
  static const RotaryOp instance;
  return instance;
}

}  // namespace tilewright::rotary
