#include "ops/rotary/backward/plan.h"

#include <algorithm>

#include "cuda/kernel.h"
#include "ops/rotary/backward/binding.h"

namespace tilewright::rotary::backward {
namespace {

using kernel::NormBackwardParameters;

bool is_wanted(const kernel::AffineGradients& affine) {
  return affine.weight != nullptr || affine.bias != nullptr;
}

class NormPlan final : public Plan {
 public:
  NormPlan(const Shape& family, const Config& settings, const Gpu& gpu, const std::string& cubin)
      : family_(family),
        teams_of_cta_(settings.at("threads") / settings.at("lanes")),
        teams_of_token_{settings.at("q_teams"), settings.at("k_teams")},
        module_(cubin),
        main_(module_, "norm_backward", {.threads = settings.at("threads")}, gpu),
        sum_(module_, "sum_partials", {.threads = NormBackwardParameters::kSumThreads}, gpu),
        resident_ctas_(main_.resident_blocks()) {}

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& arguments) const override {
    const NormBackwardParameters b = parameters(arguments);
    return partial_bytes(b, 0) + partial_bytes(b, 1);
  }

  void launch(const Arguments& arguments, Scratch scratch, CUstream stream) const override {
    NormBackwardParameters b = parameters(arguments);
    auto* const partials =
        reinterpret_cast<float*>(scratch.take(partial_bytes(b, 0) + partial_bytes(b, 1)));
    if (is_wanted(b.affine[0])) b.affine[0].partials = partials;
    if (is_wanted(b.affine[1]))
      b.affine[1].partials = partials + partial_bytes(b, 0) / sizeof(float);
    if (b.rotary.tokens > 0) main_.launch(b.affine[0].ctas + b.affine[1].ctas, &b, stream);
    if (!is_wanted(b.affine[0]) && !is_wanted(b.affine[1])) return;
    constexpr int kChannels = NormBackwardParameters::kSumChannels;
    sum_.launch(kernel::ceil_div(sums(0), kChannels) + kernel::ceil_div(sums(1), kChannels), &b,
                stream);
  }

 private:
  // Of one CTA. Side 0 is q, and side 1 is k.
  [[nodiscard]] int sums(int side) const {
    const int heads = side == 0 ? family_.heads : family_.kv_heads;
    return heads == 0 ? 0 : family_.norm_width(heads) * (family_.norm == Norm::layer ? 2 : 1);
  }

  [[nodiscard]] std::size_t partial_bytes(const NormBackwardParameters& b, int side) const {
    return is_wanted(b.affine[side]) ? sizeof(float) * b.affine[side].ctas * sums(side) : 0;
  }

  // q and k divide one wave of CTAs by their sizes.
  [[nodiscard]] NormBackwardParameters parameters(const Arguments& arguments) const {
    NormBackwardParameters b = backward::bind(family_, arguments);
    for (const int side : {0, 1}) {
      const std::int64_t teams = std::int64_t{b.rotary.tokens} * teams_of_token_.at(side);
      const int fair =
          resident_ctas_ * teams_of_token_.at(side) / (teams_of_token_[0] + teams_of_token_[1]);
      b.affine[side].ctas = static_cast<int>(
          std::min<std::int64_t>((teams + teams_of_cta_ - 1) / teams_of_cta_, std::max(fair, 1)));
    }
    return b;
  }

  Shape family_;
  int teams_of_cta_;
  std::array<int, 2> teams_of_token_;
  cuda::Module module_;
  cuda::Kernel main_, sum_;
  int resident_ctas_;
};

}  // namespace

std::unique_ptr<Plan> load_plan(const Shape& family, const Config& settings, const Gpu& gpu,
                                const std::string& cubin) {
  if (family.norm != Norm::none) return std::make_unique<NormPlan>(family, settings, gpu, cubin);
  return rotary::load_plan(family, bind_without_norm, settings, gpu, cubin);
}

}  // namespace tilewright::rotary::backward
