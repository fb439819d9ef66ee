#include "runtime/first_use_check.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "cuda/driver.h"
#include "cuda/workspace.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

// Raise it when the cases or their limits change: that voids the verdicts which are kept.
constexpr int kVersion = 2;

std::int64_t count_of(const TensorView& tensor) { return tensor.shape[0] * tensor.strides[0]; }

TensorView allocate(const Buffer& buffer, const CheckCase& tried, cuda::Workspace& workspace) {
  TensorView tensor{.dtype = buffer.dtype, .rank = static_cast<int>(buffer.shape.size())};
  std::int64_t count = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.strides.at(axis) = count;
    count *= tensor.shape.at(axis) = buffer.shape[axis];
  }
  if (const auto given = tried.strides.find(buffer.slot); given != tried.strides.end()) {
    std::ranges::copy(given->second, tensor.strides.begin());
  }
  tensor.data = workspace.poisoned(count_of(tensor) * dtype_bytes(buffer.dtype));
  return tensor;
}

kernel::FillParameters filling_of(const TensorView& tensor, std::size_t slot,
                                  const CheckCase& tried) {
  const bool has_range = tried.ranges.contains(slot);
  const auto [least, beyond] = has_range ? tried.ranges.at(slot) : std::pair(0.0, 2.0);
  return {.to = elements_of(tensor),
          .count = count_of(tensor),
          .seed = slot + 1,
          .is_normal = !has_range,
          .least = static_cast<float>(least),
          .width = static_cast<float>(beyond - least),
          .first = std::llround(least),
          .choices = static_cast<kernel::u64>(std::llround(beyond - least))};
}

}  // namespace

struct FirstUseCheck::Kernels {
  Kernels(const std::string& tools, std::unique_ptr<Plan> plain)
      : module(tools),
        fill(module, "fill"),
        compare(module, "compare"),
        reference(std::move(plain)) {}

  // Equal slots get equal values.
  TensorView draw(const Buffer& buffer, const CheckCase& tried, cuda::Workspace& workspace) const {
    if (const auto given = tried.tensors.find(buffer.slot); given != tried.tensors.end()) {
      TensorView tensor = given->second.view;
      tensor.data = workspace.poisoned(given->second.bytes.size());
      workspace.upload(tensor.data, given->second.bytes);
      return tensor;
    }
    const TensorView tensor = allocate(buffer, tried, workspace);
    if (const auto listed = tried.integers.find(buffer.slot); listed != tried.integers.end()) {
      workspace.upload(tensor.data, std::as_bytes(std::span(listed->second)));
    } else if (!buffer.is_output || std::ranges::count(tried.inouts, buffer.slot) != 0) {
      kernel::FillParameters parameters = filling_of(tensor, buffer.slot, tried);
      fill.launch(parameters.count, &parameters, workspace.stream());
    }
    return tensor;
  }

  // Where some span of elements that misses the limit begins.
  std::optional<std::int64_t> find_miss(const TensorView& actual, const TensorView& expected,
                                        ErrorLimit limit, cuda::Workspace& workspace) const {
    constexpr int kSpan = kernel::CompareParameters::kSpan;
    kernel::u32 bad_span = 0;
    kernel::CompareParameters parameters{
        .actual = elements_of(actual),
        .expected = elements_of(expected),
        .count = count_of(actual),
        .rtol = static_cast<float>(limit.rtol),
        .atol = static_cast<float>(limit.atol),
        .span_l1 = static_cast<float>(limit.span_l1),
        .span_atol = static_cast<float>(limit.span_atol),
        .excuses_nan = limit.excuses_nan,
        .bad_span = static_cast<kernel::u32*>(workspace.poisoned(sizeof bad_span))};
    workspace.upload(parameters.bad_span, std::as_bytes(std::span(&bad_span, 1)));
    compare.launch(parameters.count / kSpan + 1, &parameters, workspace.stream());
    workspace.download(std::as_writable_bytes(std::span(&bad_span, 1)), parameters.bad_span);
    return bad_span == 0 ? std::nullopt : std::optional(std::int64_t{bad_span - 1} * kSpan);
  }

  cuda::Module module;
  CheckKernel fill, compare;
  std::unique_ptr<Plan> reference, earlier;
};

FirstUseCheck::FirstUseCheck(Gpu gpu, const cuda::CubinCache& cache)
    : gpu_(std::move(gpu)), cache_(&cache) {}

FirstUseCheck::~FirstUseCheck() = default;

std::vector<cuda::KernelSource> FirstUseCheck::sources(const Problem& problem, const Gpu& gpu) {
  return {check_source("tensors", gpu), find_op(problem.op).reference_kernel(problem, gpu).source};
}

std::string FirstUseCheck::objection(const Plan& plan, const Problem& problem, const Config& config,
                                     const std::string& cubin) {
  const Op& op = find_op(problem.op);
  const std::string key = content_hash(fmt::format(
      "{}\n{} {} {} {}\n{} {}\n{}", kVersion, gpu_.name, gpu_.arch, gpu_.sm_count,
      cuda::driver_version(), config.key(), op.find_template(config.template_name)->hash, cubin));
  if (std::optional<std::string> kept = cache_->find_note(key)) return *std::move(kept);

  const ReferenceKernel reference = op.reference_kernel(problem, gpu_);
  const std::string tools = cache_->find_or_compile(check_source("tensors", gpu_)).cubin;
  const std::string plain = cache_->find_or_compile(reference.source).cubin;
  const auto start = std::chrono::steady_clock::now();
  if (!kernels_) kernels_ = std::make_unique<Kernels>(tools, reference.load(plain));
  std::string found = run(plan, op.check_case(problem, config, gpu_));
  cache_->keep_note(key, found);
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  logger().debug("checked {} in {:.1f} ms", config.key(), took.count());
  return found;
}

std::string FirstUseCheck::run(const Plan& plan, const CheckCase& tried) {
  cuda::Workspace workspace;
  const std::vector<Buffer> buffers = find_op(tried.problem.op).buffers(tried.problem);
  Arguments actual{.scalars = tried.scalars};
  Arguments expected = actual;
  for (const Buffer& buffer : buffers) {
    const TensorView& ours = actual.tensors.at(buffer.slot) =
        kernels_->draw(buffer, tried, workspace);
    expected.tensors.at(buffer.slot) =
        buffer.is_output ? kernels_->draw(buffer, tried, workspace) : ours;
  }
  void* const scratch = workspace.poisoned(plan.scratch_bytes(actual));
  if (tried.earlier) {
    const ReferenceKernel earlier =
        find_op(tried.earlier->op).reference_kernel(*tried.earlier, gpu_);
    if (!kernels_->earlier)
      kernels_->earlier = earlier.load(cache_->find_or_compile(earlier.source).cubin);
    kernels_->earlier->launch(expected, nullptr, workspace.stream());
  }
  kernels_->reference->launch(expected, nullptr, workspace.stream());
  workspace.finish();  // so that no earlier fault is laid at the kernel's door

  try {
    plan.launch(actual, scratch, workspace.stream());
    workspace.finish();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device) throw;
    return error.what();
  }
  for (const Buffer& buffer : buffers) {
    if (!buffer.is_output) continue;
    const auto limit = tried.limits.find(buffer.slot);
    const auto miss =
        kernels_->find_miss(actual.tensors.at(buffer.slot), expected.tensors.at(buffer.slot),
                            limit == tried.limits.end() ? ErrorLimit{} : limit->second, workspace);
    if (miss) {
      return fmt::format("{} misses the reference near element {} of {}", buffer.name, *miss,
                         tried.problem.key());
    }
  }
  return "";
}

}  // namespace tilewright
