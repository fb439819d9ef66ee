#include "ops/attention/launch/plan.h"

#include <optional>

#include "cuda/kernel.h"
#include "ops/attention/binding.h"
#include "ops/attention/launch/block_chooser.h"
#include "ops/attention/launch/block_lister.h"
#include "ops/attention/launch/layout.h"
#include "ops/attention/launch/quantizer.h"
#include "ops/attention/launch/tensor_maps.h"
#include "ops/attention/templates.h"

namespace tilewright::attention {
namespace {

cuda::BlockShape block_shape(const Config& settings) {
  return {.threads = settings.at("threads"),
          .shared_bytes = settings.at("shared_bytes"),
          .cluster = Tiling(settings, 0, 0).cluster};
}

// What every launcher does: it binds a call, lays out its work and its scratch, and finds the
// blocks that its masks leave.
class AttentionPlan : public Plan {
 public:
  AttentionPlan(const Shape& family, const Config& settings, const Gpu& gpu,
                const std::string& cubin)
      : module_(cubin),
        attend_(module_, "attention", block_shape(settings), gpu),
        tiling_(settings, attend_.resident_blocks() / block_shape(settings).cluster, gpu.sm_count),
        family_(family) {
    if (family.key_mask) {
      summarize_.emplace(module_, "summarize_key_mask",
                         cuda::BlockShape{kernel::KeyMaskParameters::kThreads}, gpu);
    }
    using kernel::SplitParameters;
    if (tiling_.is_balanced)
      planner_.emplace(module_, "plan_parts", cuda::BlockShape{SplitParameters::kPlanThreads}, gpu);
    if (tiling_.is_balanced || tiling_.split_workers > 0)
      merger_.emplace(module_, "merge_parts", cuda::BlockShape{SplitParameters::kMergeThreads},
                      gpu);
    if (family.density) chooser_.emplace(module_, family, gpu);
    if (family.is_listed()) {
      lister_.emplace(module_, family, tiling_.keys, attend_.resident_blocks() / tiling_.cluster,
                      gpu);
    }
  }

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& arguments) const final {
    const Binding call(family_, arguments);
    if (is_empty(call)) return 0;
    const Layout layout = layout_of(call);
    return choosing_bytes(call) + shared_scratch_bytes(call, layout) + own_scratch_bytes(call);
  }

  void launch(const Arguments& arguments, Scratch scratch, CUstream stream) const final {
    Binding call(family_, arguments);
    if (is_empty(call)) return;
    const Layout layout = layout_of(call);
    const std::size_t shared_bytes = shared_scratch_bytes(call, layout);
    const std::size_t first_bytes = choosing_bytes(call);
    char* const first = scratch.take(first_bytes + shared_bytes + own_scratch_bytes(call));
    char* const memory = first + first_bytes;
    layout.apply(call.parameters, memory);
    if (summarize_) summarize_->launch(call.shape.batch, &call.parameters, stream);
    if (chooser_) chooser_->choose(call, first, stream);
    if (lister_) lister_->launch(call, layout, memory + layout.scratch_bytes(), stream);
    const std::optional<Split>& split = layout.split();
    if (planner_ && split && split->launches_plan()) planner_->launch(1, &call.parameters, stream);
    attend(call, layout, memory + shared_bytes, stream);
    if (merger_ && split && split->merge_ctas() > 0)
      merger_->launch(split->merge_ctas(), &call.parameters, stream);
    if (chooser_) chooser_->approximate(call, first, stream);
  }

 protected:
  [[nodiscard]] virtual std::size_t own_scratch_bytes(const Binding& /*call*/) const { return 0; }
  virtual void attend(Binding& call, const Layout& layout, char* own_scratch,
                      CUstream stream) const = 0;

  [[nodiscard]] const cuda::Module& module() const { return module_; }
  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  void launch_entry(const Layout& layout, void* parameters, CUstream stream) const {
    attend_.launch(layout.ctas(), parameters, stream);
  }

 private:
  static bool is_empty(const Binding& call) {
    return call.shape.batch == 0 || call.shape.tokens() == 0;
  }

  static std::size_t choosing_bytes(const Binding& call) {
    return call.shape.density ? BlockChooser::scratch_bytes(call.shape) : 0;
  }

  [[nodiscard]] Layout layout_of(const Binding& call) const {
    const kernel::AttentionParameters& p = call.parameters;
    const bool differs_by_head = call.shape.has_blocks() || p.mask.values.head_stride != 0;
    return {call.shape, p.key_mask.keys, tiling_, differs_by_head};
  }

  [[nodiscard]] std::size_t shared_scratch_bytes(const Binding& call, const Layout& layout) const {
    return layout.scratch_bytes() + (lister_ ? lister_->scratch_bytes(call, layout) : 0);
  }

  cuda::Module module_;
  cuda::Kernel attend_;
  Tiling tiling_;
  Shape family_;
  std::optional<cuda::Kernel> summarize_, planner_, merger_;
  std::optional<BlockChooser> chooser_;
  std::optional<BlockLister> lister_;
};

class CpAsyncPlan final : public AttentionPlan {
 public:
  using AttentionPlan::AttentionPlan;

 protected:
  void attend(Binding& call, const Layout& layout, char* /*own_scratch*/,
              CUstream stream) const override {
    launch_entry(layout, &call.parameters, stream);
  }
};

class TmaPlan final : public AttentionPlan {
 public:
  TmaPlan(const Shape& family, const Config& settings, const Gpu& gpu, const std::string& cubin)
      : AttentionPlan(family, settings, gpu, cubin), box_keys_(settings.at("box_keys")) {}

 protected:
  void attend(Binding& call, const Layout& layout, char* /*own_scratch*/,
              CUstream stream) const override {
    const Shape& shape = call.shape;
    const kernel::AttentionParameters& p = call.parameters;
    kernel::TmaParameters mapped{
        .q = {}, .k = {}, .v = {}, .mask = {}, .has_mask_map = 0, .attention = p};
    mapped.has_mask_map = map_mask(mapped.mask, p.mask, shape, tiling().pack);
    map_queries(mapped.q, p.q, shape, tiling().pack);
    if (shape.kv_len == 0) {
      mapped.k = mapped.v = mapped.q;  // no map can be empty, and these are only prefetched
    } else {
      map_keys(mapped.k, p.k, shape.head_dim, shape, p.pages, box_keys_);
      map_keys(mapped.v, p.v, shape.head_dim_v, shape, p.pages, box_keys_);
    }
    launch_entry(layout, &mapped, stream);
  }

 private:
  int box_keys_;
};

class QuantizedPlan final : public AttentionPlan {
 public:
  QuantizedPlan(const Shape& family, const Config& settings, const Gpu& gpu,
                const std::string& cubin)
      : AttentionPlan(family, settings, gpu, cubin),
        quantizer_(module(), family, settings, gpu),
        box_keys_(uses_tma(launcher_of(settings)) ? settings.at("box_keys") : 0) {}

 protected:
  [[nodiscard]] std::size_t own_scratch_bytes(const Binding& call) const override {
    return quantizer_.scratch_bytes(call);
  }

  void attend(Binding& call, const Layout& layout, char* own_scratch,
              CUstream stream) const override {
    kernel::QuantizedParameters parameters = quantizer_.launch(call, own_scratch, stream);
    if (box_keys_ > 0 && call.shape.kv_len > 0) {
      map_keys(parameters.v, call.parameters.v, call.shape.head_dim_v, call.shape, 0, box_keys_);
    }
    launch_entry(layout, &parameters, stream);
  }

 private:
  Quantizer quantizer_;
  int box_keys_;  // 0 unless the values are read through a tensor map
};

}  // namespace

std::unique_ptr<Plan> load_plan(const Shape& family, const Config& settings, const Gpu& gpu,
                                const std::string& cubin) {
  switch (launcher_of(settings)) {
    case Launcher::cp_async:
    case Launcher::split_kv:
      return std::make_unique<CpAsyncPlan>(family, settings, gpu, cubin);
    case Launcher::tma:
      return std::make_unique<TmaPlan>(family, settings, gpu, cubin);
    case Launcher::quantized_cp_async:
    case Launcher::quantized_tma:
      return std::make_unique<QuantizedPlan>(family, settings, gpu, cubin);
  }
  return nullptr;
}

}  // namespace tilewright::attention
