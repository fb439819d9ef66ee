#include "ops/rotary/plan.h"

#include "core/error.h"
#include "cuda/kernel.h"

namespace tilewright::rotary {
namespace {

class RotaryPlan final : public Plan {
 public:
  RotaryPlan(const Shape& family, Binder binder, const Config& settings, const Gpu& gpu,
             const std::string& cubin)
      : family_(family),
        bind_(binder),
        threads_(settings.at("threads")),
        threads_per_token_(settings.at("threads_per_token")),
        values_per_token_(family.kv_heads * family.head_dim_v / settings.at("vector")),
        module_(cubin),
        // After an ordinary kernel, an early start costs 0.4 us, and there is no set-up to hide.
        kernel_(module_, "rotary", {.threads = threads_, .starts_early = false}, gpu) {}

  void launch(const Arguments& arguments, Scratch /*scratch*/, CUstream stream) const override {
    kernel::RotaryParameters parameters = bind_(family_, arguments);
    const auto ctas_for = [&](std::int64_t each) {
      return (parameters.tokens * each + threads_ - 1) / threads_;
    };
    const std::int64_t turning = ctas_for(threads_per_token_),
                       ctas = turning + ctas_for(values_per_token_);
    parameters.append.first_value_cta = static_cast<int>(turning);
    if (ctas > INT32_MAX) {
      throw Error(ErrorKind::usage, "{} tokens are too many for one launch", parameters.tokens);
    }
    if (ctas > 0) kernel_.launch(static_cast<int>(ctas), &parameters, stream);
  }

 private:
  Shape family_;
  Binder bind_;
  int threads_;
  std::int64_t threads_per_token_, values_per_token_;
  cuda::Module module_;
  cuda::Kernel kernel_;
};

}  // namespace

std::unique_ptr<Plan> load_plan(const Shape& family, Binder binder, const Config& settings,
                                const Gpu& gpu, const std::string& cubin) {
  return std::make_unique<RotaryPlan>(family, binder, settings, gpu, cubin);
}

}  // namespace tilewright::rotary
