#include "ops/check.h"

#include "core/hash.h"

namespace tilewright {
namespace {

using Launch = std::function<void(const CheckKernel&, const Arguments&, CUstream)>;

class ReferencePlan final : public Plan {
 public:
  ReferencePlan(const std::string& cubin, Launch launch)
      : module_(cubin), kernel_(module_, "reference"), launch_(std::move(launch)) {}

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& /*arguments*/) const override {
    return 0;
  }

  void launch(const Arguments& arguments, void* /*scratch*/, CUstream stream) const override {
    launch_(kernel_, arguments, stream);
  }

 private:
  cuda::Module module_;
  CheckKernel kernel_;
  Launch launch_;
};

}  // namespace

cuda::KernelSource check_source(const std::string& name, const Gpu& gpu) {
  const std::string path = "check/" + name + ".cuh";
  std::vector<EmbeddedFile> files = with_includes(path);
  std::string content;
  for (const EmbeddedFile& file : files) content += file.text;
  return {content_hash(content), "#include \"" + path + "\"\n", std::move(files), gpu.target()};
}

kernel::Elements elements_of(const TensorView& tensor) {
  static_assert(static_cast<int>(kernel::Type::boolean) == static_cast<int>(DType::boolean));
  return {tensor.data, static_cast<kernel::Type>(tensor.dtype)};
}

CheckKernel::CheckKernel(const cuda::Module& module, const char* name)
    : kernel_(module, name, {kernel::kCheckThreads, 1, 1}, 0) {}

void CheckKernel::launch(std::int64_t threads, void* parameters, CUstream stream) const {
  const auto blocks = static_cast<unsigned>(threads / kernel::kCheckThreads + 1);
  kernel_.launch({blocks, 1, 1}, &parameters, stream);
}

ReferenceKernel builtin_reference(const std::string& name, const Gpu& gpu, Launch launch) {
  return {check_source(name, gpu), [launch = std::move(launch)](const std::string& cubin) {
            return std::make_unique<ReferencePlan>(cubin, launch);
          }};
}

}  // namespace tilewright
