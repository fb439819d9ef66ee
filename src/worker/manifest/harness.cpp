#include "worker/manifest/harness.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>

#include "core/error.h"
#include "cuda/cubin_cache.h"
#include "cuda/driver.h"
#include "ops/check.h"
#include "worker/gpu.h"
#include "worker/random.h"

namespace tilewright::worker {
namespace {

using manifest::Role;

// Integers have no NaN, so they get a value that no count or index is likely to have.
constexpr int kIntegerPoison = -0x5a5a5a5a;

class ManifestHarness final : public Harness {
 public:
  explicit ManifestHarness(const manifest::ManifestOp& op) : op_(&op), manifest_(&op.manifest()) {}

  // Outputs are among them, poisoned: only here is it known which are integers.
  [[nodiscard]] Tensors inputs(const Problem& problem, const InputOptions& options) const override {
    Random random(options.seed);
    Tensors tensors;
    for (const Buffer& buffer : op_->buffers(problem)) {
      Tensor& tensor = tensors[buffer.slot] = draw(buffer, problem, options.device, random);
      if (manifest_->tensors[buffer.slot].strided.none()) continue;
      const Sizes strides = manifest_->trial_strides(buffer.slot, problem);
      tensor = torch::empty_strided(buffer.shape, strides, tensor.options()).copy_(tensor);
    }
    for (const manifest::Scalar& scalar : manifest_->scalars) {
      if (scalar.is_passed()) tensors.scalars.at(scalar.slot) = scalar.example;
    }
    return tensors;
  }

  [[nodiscard]] std::vector<std::size_t> streamed_slots() const override {
    std::vector<std::size_t> slots;
    for (std::size_t slot = 0; slot < manifest_->tensors.size(); ++slot) {
      if (manifest_->tensors[slot].role != Role::output) slots.push_back(slot);
    }
    return slots.empty() ? std::vector<std::size_t>{0} : slots;
  }

  [[nodiscard]] std::string_view reference_name() const override {
    return manifest_->reference.function;
  }

  [[nodiscard]] Tensors reference(const Problem& problem, const Tensors& inputs,
                                  bool /*fp64*/) const override {
    const std::unique_ptr<Plan> plan = load_reference(problem, inputs.device());
    const Tensors results = with_outputs(problem, inputs);
    launch(*plan, results);
    if (!is_usable(inputs.device())) {
      throw Error(ErrorKind::device, "the reference, {}, caused a CUDA fault", reference_name());
    }
    // No config could match these, and each would take the blame.
    for (const Output& output : outputs(problem)) {
      const Tensor& result = results[output.slot];
      const Tensor unset = is_floating(result.type()) ? result.isnan() : result.eq(kIntegerPoison);
      if (const auto count = unset.sum().item<std::int64_t>(); count > 0) {
        throw Error(ErrorKind::usage,
                    "the reference, {}, leaves {} elements of {} unwritten or NaN",
                    reference_name(), count, output.name);
      }
    }
    return results;
  }

  [[nodiscard]] std::vector<Output> outputs(const Problem& problem) const override {
    std::vector<Output> outputs;
    for (const Buffer& buffer : op_->buffers(problem)) {
      if (!buffer.is_output) continue;
      const bool is_real = is_floating(type_of(buffer.dtype));
      outputs.push_back({buffer.slot, buffer.name,
                         is_real ? Tolerance{manifest_->rtol, manifest_->atol} : Tolerance{}});
    }
    return outputs;
  }

  [[nodiscard]] std::vector<Baseline> baselines(const Problem& /*problem*/) const override {
    return {};
  }

 private:
  Tensor draw(const Buffer& buffer, const Problem& problem, torch::Device device,
              Random& random) const {
    const manifest::Tensor& declared = manifest_->tensors[buffer.slot];
    const torch::Options options{type_of(buffer.dtype), device};
    const bool is_real = is_floating(options.type);
    if (declared.role == Role::output) {
      return torch::full(buffer.shape, is_real ? NAN : double{kIntegerPoison}, options);
    }
    if (declared.range.empty()) {
      return is_real ? random.normal(buffer.shape, options)
                     : random.uniform(buffer.shape, 0, 2, options);
    }
    const auto [least, beyond] = manifest_->range_of(declared, problem);
    return is_real ? random.uniform(buffer.shape, least, beyond, options)
                   : random.uniform(buffer.shape, std::round(least), std::round(beyond), options);
  }

  [[nodiscard]] std::unique_ptr<Plan> load_reference(const Problem& problem,
                                                     torch::Device device) const try {
    const Gpu gpu = cuda::describe_device(std::max(device.index, 0));
    const ReferenceKernel reference = op_->reference_kernel(problem, gpu);
    return reference.load(cuda::CubinCache().find_or_compile(reference.source).cubin);
  } catch (const Error& error) {
    throw Error(error.kind(), "the reference, {}: {}", reference_name(), error.what());
  }

  const manifest::ManifestOp* op_;
  const manifest::Manifest* manifest_;
};

}  // namespace

const Harness& manifest_harness(const manifest::ManifestOp& op) {
  static std::mutex mutex;
  static std::map<const Op*, ManifestHarness> harnesses;
  const std::scoped_lock lock(mutex);
  return harnesses.try_emplace(&op, op).first->second;
}

}  // namespace tilewright::worker
