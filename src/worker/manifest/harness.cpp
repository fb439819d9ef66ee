#include "worker/manifest/harness.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>

#include "core/error.h"
#include "cuda/cubin_cache.h"
#include "cuda/driver.h"
#include "worker/gpu.h"

namespace tilewright::worker {
namespace {

using manifest::Role;

// Integers have no NaN, so they get a value that no count or index is likely to have.
constexpr std::int64_t kIntegerPoison = -0x5a5a5a5a;

class ManifestHarness final : public Harness {
 public:
  explicit ManifestHarness(const manifest::ManifestOp& op) : op_(&op), manifest_(&op.manifest()) {}

  // Outputs are among them, poisoned: only here is it known which are integers.
  [[nodiscard]] Tensors inputs(const Problem& problem, const InputOptions& options) const override {
    at::manual_seed(options.seed);
    Tensors tensors;
    for (const Buffer& buffer : op_->buffers(problem)) {
      tensors[buffer.slot] =
          at::empty(buffer.shape, at::dtype(scalar_type(buffer.dtype)).device(options.device));
      fill(tensors[buffer.slot], manifest_->tensors[buffer.slot], problem);
    }
    for (const manifest::Scalar& scalar : manifest_->scalars) {
      if (!scalar.value) tensors.scalars.at(scalar.slot) = scalar.example;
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
      const at::Tensor& result = results[output.slot];
      const at::Tensor unset =
          result.is_floating_point() ? result.isnan() : result.eq(kIntegerPoison);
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
      const bool is_real = at::isFloatingType(scalar_type(buffer.dtype));
      outputs.push_back({buffer.slot, buffer.name,
                         is_real ? Tolerance{manifest_->rtol, manifest_->atol} : Tolerance{}});
    }
    return outputs;
  }

  [[nodiscard]] std::vector<Baseline> baselines(const Problem& /*problem*/) const override {
    return {};
  }

 private:
  void fill(const at::Tensor& tensor, const manifest::Tensor& declared,
            const Problem& problem) const {
    const bool is_real = tensor.is_floating_point();
    if (declared.role == Role::output) {
      is_real ? tensor.fill_(std::numeric_limits<double>::quiet_NaN())
              : tensor.fill_(kIntegerPoison);
    } else if (declared.range.empty()) {
      is_real ? tensor.normal_() : tensor.random_(0, 2);
    } else {
      const auto [least, beyond] = manifest_->range_of(declared, problem);
      if (least == beyond) {
        tensor.fill_(least);
      } else {
        is_real ? tensor.uniform_(least, beyond)
                : tensor.random_(std::llround(least), std::llround(beyond));
      }
    }
  }

  [[nodiscard]] std::unique_ptr<Plan> load_reference(const Problem& problem,
                                                     c10::Device device) const try {
    const Gpu gpu = cuda::describe_device(device.has_index() ? device.index() : 0);
    const Op& reference = op_->reference();
    const Config config = reference.default_config(problem, gpu);
    const cuda::KernelSource source = reference.source(problem, config, gpu);
    return reference.load(problem, config, gpu, cuda::CubinCache().find_or_compile(source).cubin);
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
