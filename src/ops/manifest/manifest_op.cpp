#include "ops/manifest/manifest_op.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/hash.h"
#include "ops/check.h"
#include "ops/manifest/binding.h"
#include "ops/manifest/plan.h"
#include "ops/tensor_check.h"

namespace tilewright::manifest {
namespace {

// The reference is part of it: a verdict holds only against the reference that gave it.
std::string hash_of(const Contents& contents) {
  std::string all = fmt::format("{}\n{}\n", contents.manifest.fingerprint,
                                fmt::join(cuda::compile_options(), " "));
  for (const auto* files : {&contents.kernel_files, &contents.reference_files}) {
    for (const auto& [name, text] : *files)
      all += fmt::format("{}\n{}\n{}", name, text.size(), text);
  }
  return content_hash(all);
}

Template template_of(const Contents& contents, ManifestOp::Part part) {
  const Manifest& manifest = contents.manifest;
  Template result{manifest.kernel.function, {}, hash_of(contents), manifest.space};
  if (part == ManifestOp::Part::reference) {
    result = {manifest.reference.function,
              {},
              content_hash(result.hash + "reference"),
              Space::parse(R"({"parameters": {"tilewright_reference": [1]}})", manifest.op)};
  }
  for (const auto& [name, text] :
       part == ManifestOp::Part::kernel ? contents.kernel_files : contents.reference_files) {
    result.files.push_back({name, text});
  }
  return result;
}

class ManifestSizes final : public SizeReader {
 public:
  ManifestSizes(const ManifestOp& op, const Problem& family)
      : SizeReader(op.keys(), family), manifest_(&op.manifest()), binding_(*manifest_, family) {}

  [[nodiscard]] CallSizes of_call(const Arguments& arguments) const override {
    return padded(binding_.sizes_of(arguments));
  }
  void check(const Arguments& arguments) const override { binding_.check(arguments); }
  [[nodiscard]] CallSizes of_problem(const Problem& problem) const override {
    return padded(manifest_->sizes_of(problem));
  }
  [[nodiscard]] bool is_constrained() const override {
    return !manifest_->size_constraints.empty();
  }

 private:
  static CallSizes padded(const SizeValues& values) {
    static_assert(kMaxSizes <= CallSizes().size());
    CallSizes sizes{};
    std::ranges::copy(values, sizes.begin());
    return sizes;
  }

  const Manifest* manifest_;
  Binding binding_;
};

}  // namespace

ManifestOp::ManifestOp(std::shared_ptr<const Contents> contents, Part part)
    : Op(contents->manifest.op, Keys(contents->manifest.keys), {template_of(*contents, part)}),
      contents_(std::move(contents)),
      reference_(part == Part::kernel ? std::make_unique<ManifestOp>(contents_, Part::reference)
                                      : nullptr) {}

std::unique_ptr<SizeReader> ManifestOp::size_reader(const Problem& family) const {
  return std::make_unique<ManifestSizes>(*this, family);
}

std::unique_ptr<Plan> ManifestOp::load(const Problem& problem, const Config& config, const Gpu& gpu,
                                       const std::string& cubin) const {
  Parameters fixed = settings(problem, config, gpu).parameters;
  fixed.merge(facts(problem, gpu));
  const Manifest& all = manifest();
  return reference_ ? load_plan(all, all.kernel, all.size_constraints, problem, fixed, cubin)
                    : load_plan(all, all.reference, {}, problem, fixed, cubin);
}

// Only the manifest knows which sizes make sense, so the longest is halved for as long as it
// agrees.
Problem ManifestOp::shrunken(Problem problem, const Config& config, const Gpu& gpu) const {
  constexpr double kEnoughBytes = 8 << 20;
  while (work(problem).bytes > kEnoughBytes && !manifest().sizes.empty()) {
    const SizeValues lengths = manifest().sizes_of(problem);
    const auto* longest = std::ranges::max_element(lengths);
    Values values = problem.values;
    values[manifest().sizes.at(longest - lengths.begin())] = *longest / 2;
    try {
      Problem smaller = parse(values);
      if (!is_legal(config, smaller, gpu)) break;
      problem = std::move(smaller);
    } catch (const Error&) {
      break;
    }
  }
  return problem;
}

CheckCase ManifestOp::check_case(const Problem& problem, const Config& config,
                                 const Gpu& gpu) const {
  CheckCase made{shrunken(problem, config, gpu)};
  for (std::size_t slot = 0; const Tensor& tensor : manifest().tensors) {
    if (!tensor.range.empty()) made.ranges[slot] = manifest().range_of(tensor, made.problem);
    if (tensor.role == Role::inout) made.inouts.push_back(slot);
    made.strides[slot] = manifest().trial_strides(slot, made.problem);
    made.limits[slot++] = {manifest().rtol, manifest().atol};
  }
  for (const Scalar& scalar : manifest().scalars) {
    if (scalar.is_passed()) made.scalars.at(scalar.slot) = scalar.example;
  }
  return made;
}

ReferenceKernel ManifestOp::reference_kernel(const Problem& problem, const Gpu& gpu) const {
  const Op* reference = reference_ ? reference_.get() : this;
  const Config config = reference->default_config(problem, gpu);
  return {reference->source(problem, config, gpu),
          [=](const std::string& cubin) { return reference->load(problem, config, gpu, cubin); }};
}

double ManifestOp::distance(const Problem& wanted, const Problem& tuned, const Config& /*winner*/,
                            const Gpu& /*gpu*/) const {
  double doublings = 0;
  const SizeValues from = manifest().sizes_of(tuned);
  const SizeValues to = manifest().sizes_of(wanted);
  for (std::size_t i = 0; i < manifest().sizes.size(); ++i) {
    doublings += std::abs(std::log2(to[i]) - std::log2(from[i]));
  }
  return doublings;
}

std::vector<Buffer> ManifestOp::buffers(const Problem& problem) const {
  std::vector<Buffer> all;
  for (const Tensor& tensor : manifest().tensors) {
    Buffer buffer{all.size(),
                  tensor.name,
                  manifest().dtype_of(tensor, problem),
                  {},
                  tensor.role != Role::input};
    for (const Formula& length : tensor.shape) {
      buffer.shape.push_back(manifest().evaluate(length, problem, 0, kMaxSize));
    }
    all.push_back(std::move(buffer));
  }
  return all;
}

Work ManifestOp::work(const Problem& problem) const {
  Work work;
  for (const Buffer& buffer : buffers(problem)) {
    double bytes = dtype_bytes(buffer.dtype);
    for (const std::int64_t length : buffer.shape) bytes *= static_cast<double>(length);
    work.bytes += manifest().tensors[buffer.slot].role == Role::inout ? 2 * bytes : bytes;
  }
  if (const std::optional<Formula>& operations = manifest().operations) {
    work.operations = static_cast<double>(manifest().evaluate(*operations, problem, 0, INT64_MAX));
  }
  return work;
}

void ManifestOp::check(const Problem& problem) const { (void)work(problem); }

Parameters ManifestOp::constants(const Problem& problem) const {
  return manifest().constants(problem);
}

Parameters ManifestOp::sizes(const Problem& problem) const {
  Parameters values;
  for (const std::string& size : manifest().sizes) values[size] = problem.integer(size);
  return values;
}

}  // namespace tilewright::manifest
