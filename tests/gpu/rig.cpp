#include "gpu/rig.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/paths.h"
#include "cuda/driver.h"
#include "cuda/partition.h"
#include "tuner/compile_pool.h"
#include "worker/attention/attention.h"
#include "worker/gpu.h"

namespace tilewright {

using attention::kLse, attention::kOut, attention::kQ;

void GpuTest::SetUp() {
  const bool emulates = environment("TILEWRIGHT_EMULATE").has_value();
  if (emulates) {
    ASSERT_NE(dlopen(TILEWRIGHT_EMULATOR, RTLD_NOW), nullptr) << dlerror();
  }
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  gpu_ = cuda::describe_partition(0);
  if (emulates) return;
  static const torch::Device first_gpu = worker::use_gpu(0);
  device_ = first_gpu;
}

cuda::KernelSource GpuTest::source_of(const Request& request) const {
  const auto& [problem, config] = request;
  cuda::KernelSource source = find_op(problem.op).source(problem, config, gpu_);
  const bool gives_cubin = cuda::compile_target(source.target).starts_with("sm");
  if (is_emulated() && gives_cubin) source.target.replace(0, 2, "compute");
  return source;
}

Candidates GpuTest::load(const std::vector<Request>& requests) const {
  const cuda::CubinCache cache;
  CompilePool pool(cache);
  std::vector<std::shared_future<cuda::Compiled>> cubins;
  cubins.reserve(requests.size());
  for (const Request& request : requests) cubins.push_back(pool.submit(source_of(request)));
  Candidates candidates;
  for (const auto& [problem, config] : requests) {
    const std::string& cubin = cubins.at(candidates.size()).get().cubin;
    candidates.push_back({config, find_op(problem.op).load(problem, config, gpu_, cubin)});
  }
  return candidates;
}

Candidate GpuTest::load(const Request& request, const cuda::KernelSource& source) const {
  const auto& [problem, config] = request;
  const std::string cubin = cuda::CubinCache().find_or_compile(source).cubin;
  return {config, find_op(problem.op).load(problem, config, gpu_, cubin)};
}

Candidates GpuTest::every_config(const Problem& problem) const {
  std::vector<Request> requests;
  for (const Config& config : find_op(problem.op).legal_configs(problem, gpu_)) {
    requests.push_back({problem, config});
  }
  return load(requests);
}

std::vector<GpuTest::Request> GpuTest::defaults_of_templates(const Problem& problem) const {
  const Op& op = attention::op();
  std::vector<Request> requests;
  const auto add_defaults = [&](int seq_len, const Gpu& gpu) {
    Values values = op.keys().family(problem).values;
    values.merge(Values{{"batch", 1}, {"seq_len", seq_len}});
    if (problem.flag("packed")) values["total_tokens"] = seq_len;
    const Problem sized = op.parse(values);
    const std::vector<Config> configs = op.legal_configs(sized, gpu);
    for (const Template& each : op.templates()) {
      const auto first = std::ranges::find_if(configs, [&](const Config& config) {
        return config.template_name == each.name && op.precision(config) == precision_of(problem) &&
               op.is_legal(config, sized, gpu_);
      });
      if (first != configs.end() && std::ranges::count(requests, *first, &Request::config) == 0) {
        requests.push_back({sized, *first});
      }
    }
  };
  constexpr int kLong = 65536;
  add_defaults(1, gpu_);
  add_defaults(kLong, gpu_);
  Gpu smallest = gpu_;
  smallest.shared_bytes = shared_bytes_of_arch(89);
  if (!is_emulated()) add_defaults(kLong, smallest);
  return requests;
}

Candidates GpuTest::every_template(const Problem& problem) const {
  const std::vector<Request> requests = defaults_of_templates(problem);
  if (requests.empty()) return every_template(attention::op().more_exact(problem).at(0));
  const Problem plain = fixture::problem("attention seq_len=1 heads=1 head_dim=64 precision=" +
                                         std::string(problem.text("precision", "exact")));
  EXPECT_EQ(names_of(requests), names_of(defaults_of_templates(plain)))
      << "a template of this class does not serve " << problem.key();
  return load(requests);
}

std::set<std::string> GpuTest::names_of(const std::vector<Request>& requests) {
  std::set<std::string> names;
  for (const Request& request : requests) names.insert(request.config.template_name);
  return names;
}

Tensor GpuTest::with_gaps(const Tensor& tensor, fixture::Dice& dice) {
  std::vector<std::int64_t> sizes = tensor.sizes();
  for (std::int64_t& size : sizes) size += dice.between(0, 2);
  sizes.back() = tensor.size(-1) + 8L * dice.between(0, 2);
  const bool is_head_major = dice.one_in(2);
  if (is_head_major) std::swap(sizes.end()[-2], sizes.end()[-3]);
  Tensor view = torch::full(sizes, NAN, tensor.options());
  if (is_head_major) view = view.transpose(-2, -3);
  for (int axis = 0; axis < tensor.dim(); ++axis) view = view.narrow(axis, 0, tensor.size(axis));
  return view.copy_(tensor);
}

bool GpuTest::same_bits(const Tensor& a, const Tensor& b) {
  return a.contiguous().view(Type::uint8).equal(b.contiguous().view(Type::uint8));
}

void run(const Candidate& candidate, const worker::Tensors& inputs) {
  if (inputs.device().is_cuda()) {
    worker::launch(*candidate.plan, inputs);
    return;
  }
  // PyTorch aligns the host's memory less than a GPU's.
  const std::size_t bytes = candidate.plan->scratch_bytes(inputs.arguments());
  std::size_t room = bytes + Scratch::kAlignment;
  const Tensor buffer = worker::poisoned_bytes(room, inputs.device());
  void* scratch = buffer.data_ptr();
  std::align(Scratch::kAlignment, bytes, scratch, room);
  candidate.plan->launch(inputs.arguments(), scratch, nullptr);
}

worker::Tensors attend(const Candidate& candidate, const Problem& problem, worker::Tensors inputs) {
  const Tensor& q = inputs[kQ];
  std::vector<std::int64_t> sizes = q.sizes();
  sizes.back() = attention::Shape(problem).head_dim_v;
  inputs[kOut] = sizes == q.sizes() ? worker::clone_with_strides(q).fill_(NAN)
                                    : torch::full(sizes, NAN, q.options());
  const attention::Shape shape(problem);
  if (shape.density) {
    const auto blocks = [&](attention::Slot slot, int side) {
      return (inputs[slot].size(1) + side - 1) / side;
    };
    inputs[attention::kBlockMask] = torch::full(
        {q.size(0), q.size(2), blocks(kQ, shape.block_m), blocks(attention::kK, shape.block_n)}, 1,
        q.options().of(Type::boolean));
  }
  if (shape.lse) {
    inputs[kLse] =
        torch::full(q.select(-1, 0).transpose(-1, -2).sizes(), NAN, q.options().of(Type::fp32));
  }
  run(candidate, inputs);
  return inputs;
}

void expect_attention(const worker::Tensors& actual, const worker::Tensors& reference) {
  const Tensor& out = actual[kOut];
  EXPECT_EQ(worker::compare(out, reference[kOut], worker::kAttentionTolerance).mismatches, 0);
  if (reference[kOut].any()) {
    const double rounding = out.type() == Type::fp16 ? 0x1p-11 : 0x1p-8;
    EXPECT_LT(worker::relative_error(out, reference[kOut]), rounding);
  }
  if (reference[kLse].defined()) {
    EXPECT_EQ(worker::compare(actual[kLse], reference[kLse], worker::kLseTolerance).mismatches, 0);
  }
}

void expect_reference(const Candidates& candidates, const Problem& problem,
                      const worker::Tensors& inputs) {
  ASSERT_FALSE(candidates.empty());
  const worker::Tensors reference = worker::attention_reference(problem, inputs, {.fp64 = true});
  for (const Candidate& candidate : candidates) {
    SCOPED_TRACE(problem.key() + " with " + candidate.config.key());
    expect_attention(attend(candidate, problem, inputs), reference);
  }
}

}  // namespace tilewright
