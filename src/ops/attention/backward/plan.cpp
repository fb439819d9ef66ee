#include "ops/attention/backward/plan.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "cuda/driver.h"
#include "cuda/kernel.h"
#include "ops/attention/backward/layout.h"
#include "ops/attention/launch/tensor_maps.h"

namespace tilewright::attention::backward {
namespace {

using kernel::BackwardParameters;

constexpr cuda::BlockShape kSmall{BackwardParameters::kSmallThreads};

class BackwardPlan final : public Plan {
 public:
  BackwardPlan(const Shape& family, const Config& settings, const Gpu& gpu,
               const std::string& cubin)
      : family_(family),
        uses_tma_(settings.parameters.contains("dq_stages")),
        module_(cubin),
        prepare_(module_, "prepare", kSmall, gpu),
        main_(module_, "attention_backward", {settings.at("threads"), settings.at("shared_bytes")},
              gpu),
        finish_(module_, "finish", kSmall, gpu),
        tiling_(settings, main_.resident_blocks()) {
    if (family.key_mask) span_keys_.emplace(module_, "span_keys", kSmall, gpu);
    if (family.is_listed()) sort_cells_.emplace(module_, "sort_cells", kSmall, gpu);
    if (family.block_lists) {
      tabulate_.emplace(module_, "tabulate_blocks",
                        cuda::BlockShape{kernel::ListParameters::kThreads}, gpu);
    }
  }

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& arguments) const override {
    return Layout(Binding(family_, arguments), tiling_).scratch_bytes();
  }

  void launch(const Arguments& arguments, Scratch scratch, CUstream stream) const override {
    const Binding call(family_, arguments);
    const attention::Shape& shape = call.forward.shape;
    const Layout layout(call, tiling_);
    BackwardParameters b = layout.parameters(call, scratch.take(layout.scratch_bytes()));
    if (call.d_mask_bytes > 0) {
      cuda::check(
          TILEWRIGHT_DRIVER(cuMemsetD8Async)(reinterpret_cast<CUdeviceptr>(b.gradients.d_mask.data),
                                             0, call.d_mask_bytes, stream),
          "clearing d_mask");
    }
    if (b.order.tiles > 0) read_masks(b, stream);
    prepare_.launch(std::max(b.slabs, 1), &b, stream);
    if (b.order.tiles > 0) {
      if (uses_tma_) map_tensors(b, shape);
      main_.launch(std::min(b.order.items(), tiling_.workers), &b, stream);
    }
    const int partial_ctas =
        (b.order.cut.end - b.order.cut.begin) * tiling_.keys / BackwardParameters::kPartialRows;
    finish_.launch(partial_ctas + std::max(b.slabs, 1), &b, stream);
  }

 private:
  void read_masks(BackwardParameters& b, CUstream stream) const {
    if (span_keys_) span_keys_->launch(b.attention.batch, &b, stream);
    if (!sort_cells_ || b.cells.rows.count == 0 || b.cells.columns == 0) return;
    if (tabulate_) {
      const int rows = b.attention.block_mask.table_rows.count;
      tabulate_->launch(kernel::ceil_div(rows, kernel::ListParameters::kThreads / 32), &b.attention,
                        stream);
    }
    sort_cells_->launch(b.cells.rows.count, &b, stream);
  }

  // No map can be empty, and without queries or keys none is read.
  void map_tensors(BackwardParameters& b, const attention::Shape& shape) const {
    if (shape.tokens() == 0 || shape.kv_len == 0) return;
    map_query_rows(b.q, b.attention.q, shape.head_dim, shape, tiling_.queries);
    map_query_rows(b.d_out, b.gradients.d_out, shape.head_dim_v, shape, tiling_.queries);
    map_keys(b.k, b.attention.k, shape.head_dim, shape, 0, tiling_.keys);
    map_keys(b.v, b.attention.v, shape.head_dim_v, shape, 0, tiling_.keys);
  }

  Shape family_;
  bool uses_tma_;
  cuda::Module module_;
  cuda::Kernel prepare_, main_, finish_;
  std::optional<cuda::Kernel> span_keys_, sort_cells_, tabulate_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Plan> load_plan(const Shape& family, const Config& settings, const Gpu& gpu,
                                const std::string& cubin) {
  return std::make_unique<BackwardPlan>(family, settings, gpu, cubin);
}

}  // namespace tilewright::attention::backward
