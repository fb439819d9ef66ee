#include "ops/attention/plan.h"

#include <optional>

#include "core/error.h"
#include "cuda/kernel.h"
#include "ops/attention/binding.h"
#include "ops/attention/layout.h"
#include "ops/attention/precision.h"
#include "ops/attention/quantizer.h"
#include "ops/attention/tensor_maps.h"

namespace tilewright::attention {
namespace {

cuda::BlockShape block_shape(const Config& settings) {
  return {.threads = settings.at("threads"),
          .shared_bytes = settings.at("shared_bytes"),
          .cluster = Tiling(settings, 0, 0).cluster};
}

class AttentionPlan final : public Plan {
 public:
  AttentionPlan(const Shape& family, const Config& settings, const Gpu& gpu,
                const std::string& cubin)
      : family_(family),
        module_(cubin),
        attend_(module_, "attention", block_shape(settings), gpu),
        tiling_(settings, attend_.resident_blocks() / block_shape(settings).cluster, gpu.sm_count),
        box_keys_(settings.template_name.starts_with("hopper") ? settings.at("box_keys") : 0) {
    if (family.key_mask) {
      summarize_.emplace(module_, "summarize_key_mask",
                         cuda::BlockShape{kernel::KeyMaskParameters::kThreads}, gpu);
    }
    if (tiling_.decode_blocks > 0) {
      combine_.emplace(module_, "combine",
                       cuda::BlockShape{kernel::SplitParameters::kCombineThreads}, gpu);
    }
    if (is_quantized(kept_by(settings))) quantizer_.emplace(module_, settings, gpu);
  }

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& arguments) const override {
    const Binding call(family_, arguments);
    const std::optional<Layout> layout = layout_of(call);
    return layout ? scratch_bytes(call.shape, *layout) : 0;
  }

  void launch(const Arguments& arguments, void* scratch, CUstream stream) const override {
    Binding call(family_, arguments);
    const std::optional<Layout> layout = layout_of(call);
    if (!layout) return;
    const std::size_t bytes = scratch_bytes(call.shape, *layout);
    if (bytes > 0 && (scratch == nullptr ||
                      reinterpret_cast<std::uintptr_t>(scratch) % kScratchAlignment != 0)) {
      throw Error(ErrorKind::usage, "scratch must be {} bytes aligned to {}, but is at {}", bytes,
                  kScratchAlignment, scratch);
    }
    layout->apply(call.parameters, scratch);
    if (summarize_) summarize_->launch(call.shape.batch, &call.parameters, stream);
    if (quantizer_) {
      char* codes = static_cast<char*>(scratch) + layout->scratch_bytes();
      kernel::QuantizedParameters parameters = quantizer_->launch(call, codes, stream);
      if (box_keys_ > 0 && call.shape.kv_len > 0) {
        map_keys(parameters.v, call.parameters.v, call.shape, 0, box_keys_);
      }
      attend_.launch(layout->blocks(), &parameters, stream);
    } else if (box_keys_ > 0) {
      kernel::HopperParameters parameters = with_maps(call);
      attend_.launch(layout->blocks(), &parameters, stream);
    } else {
      attend_.launch(layout->blocks(), &call.parameters, stream);
    }
    if (combine_ && layout->combine_blocks() > 0) {
      combine_->launch(layout->combine_blocks(), &call.parameters, stream);
    }
  }

 private:
  [[nodiscard]] std::size_t scratch_bytes(const Shape& shape, const Layout& layout) const {
    return layout.scratch_bytes() + (quantizer_ ? quantizer_->scratch_bytes(shape) : 0);
  }

  [[nodiscard]] kernel::HopperParameters with_maps(const Binding& call) const {
    const kernel::AttentionParameters& p = call.parameters;
    kernel::HopperParameters hopper{.q = {}, .k = {}, .v = {}, .attention = p};
    map_queries(hopper.q, p.q, call.shape, tiling_.pack);
    if (call.shape.kv_len == 0) {
      hopper.k = hopper.v = hopper.q;  // no map can be empty, and these are only prefetched
    } else {
      map_keys(hopper.k, p.k, call.shape, p.pages, box_keys_);
      map_keys(hopper.v, p.v, call.shape, p.pages, box_keys_);
    }
    return hopper;
  }

  // Empty if there is nothing to do.
  [[nodiscard]] std::optional<Layout> layout_of(const Binding& call) const {
    if (call.shape.batch == 0 || call.shape.tokens() == 0) return std::nullopt;
    return Layout(call.shape, call.parameters.key_mask.keys, tiling_);
  }

  Shape family_;
  cuda::Module module_;
  cuda::Kernel attend_;
  std::optional<cuda::Kernel> summarize_, combine_;
  std::optional<Quantizer> quantizer_;
  Tiling tiling_;
  int box_keys_;  // 0 unless the kernel reads through tensor maps
};

}  // namespace

std::unique_ptr<Plan> load_plan(const Shape& family, const Config& settings, const Gpu& gpu,
                                const std::string& cubin) {
  return std::make_unique<AttentionPlan>(family, settings, gpu, cubin);
}

}  // namespace tilewright::attention
