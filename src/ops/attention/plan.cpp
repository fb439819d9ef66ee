#include "ops/attention/plan.h"

#include <array>
#include <optional>

#include "core/error.h"
#include "cuda/driver.h"
#include "cuda/kernel.h"
#include "ops/attention/binding.h"
#include "ops/attention/layout.h"

namespace tilewright::attention {
namespace {

struct MapAxis {
  int size;
  kernel::i64 stride;
  int box;
};

// Boxes are 64 channels wide, in the swizzle that the kernel reads.
void encode(kernel::TensorMap& map, char* data, int head_dim, MapAxis inner, MapAxis middle,
            MapAxis outer) {
  std::array<cuuint64_t, 4> sizes{static_cast<cuuint64_t>(head_dim)};
  std::array<cuuint64_t, 3> strides{};
  std::array<cuuint32_t, 4> box{64};
  constexpr std::array<cuuint32_t, 4> kSteps{1, 1, 1, 1};
  std::size_t index = 0;
  for (const MapAxis& axis : {inner, middle, outer}) {
    strides.at(index++) = axis.stride;
    sizes.at(index) = axis.size;
    box.at(index) = axis.box;
  }
  cuda::check(cuda::driver().cuTensorMapEncodeTiled(
                  reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, data,
                  sizes.data(), strides.data(), box.data(), kSteps.data(),
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
              "describing a tensor");
}

void encode_maps(kernel::HopperParameters& hopper, const Shape& shape, int pack, int box_keys) {
  constexpr int kGroupRows = 64;
  const kernel::AttentionParameters& p = hopper.attention;
  const int batch = shape.packed ? 1 : shape.batch;
  encode(hopper.q, p.q.data, shape.head_dim, {shape.heads, p.q.head_stride, pack},
         {shape.packed ? shape.total_tokens : shape.seq_len, p.q.token_stride, kGroupRows / pack},
         {batch, p.q.batch_stride, 1});
  if (shape.kv_len == 0) {
    // No map can be empty. These are only prefetched.
    hopper.k = hopper.v = hopper.q;
    return;
  }
  const bool is_paged = shape.page_size > 0;
  const int unpaged_keys = shape.packed ? shape.total_kv_tokens : shape.kv_len;
  for (const auto& [map, rows] : {std::pair{&hopper.k, &p.k}, std::pair{&hopper.v, &p.v}}) {
    encode(*map, rows->data, shape.head_dim,
           {is_paged ? shape.page_size : unpaged_keys, rows->token_stride, box_keys},
           {shape.kv_heads, rows->head_stride, 1},
           {is_paged ? p.pages : batch, rows->batch_stride, 1});
  }
}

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
        box_keys_(settings.template_name == "hopper" ? settings.at("box_keys") : 0) {
    if (family.key_mask) {
      summarize_.emplace(module_, "summarize_key_mask",
                         cuda::BlockShape{kernel::KeyMaskParameters::kThreads}, gpu);
    }
    if (tiling_.decode_blocks > 0) {
      combine_.emplace(module_, "combine",
                       cuda::BlockShape{kernel::SplitParameters::kCombineThreads}, gpu);
    }
  }

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& arguments) const override {
    const std::optional<Layout> layout = layout_of(Binding(family_, arguments));
    return layout ? layout->scratch_bytes() : 0;
  }

  void launch(const Arguments& arguments, void* scratch, CUstream stream) const override {
    Binding call(family_, arguments);
    const std::optional<Layout> layout = layout_of(call);
    if (!layout) return;
    if (layout->scratch_bytes() > 0 &&
        (scratch == nullptr || reinterpret_cast<std::uintptr_t>(scratch) % 256 != 0)) {
      throw Error(ErrorKind::usage, "scratch must be {} bytes aligned to 256, but is at {}",
                  layout->scratch_bytes(), scratch);
    }
    layout->apply(call.parameters, scratch);
    kernel::HopperParameters hopper{.q = {}, .k = {}, .v = {}, .attention = call.parameters};
    void* parameters = &call.parameters;
    if (box_keys_ > 0) {
      encode_maps(hopper, call.shape, tiling_.pack, box_keys_);
      parameters = &hopper;
    }
    if (summarize_) summarize_->launch(call.shape.batch, &call.parameters, stream);
    attend_.launch(layout->blocks(), parameters, stream);
    if (combine_ && layout->combine_blocks() > 0) {
      combine_->launch(layout->combine_blocks(), &call.parameters, stream);
    }
  }

 private:
  // Empty if there is nothing to do.
  [[nodiscard]] std::optional<Layout> layout_of(const Binding& call) const {
    if (call.shape.batch == 0 || call.shape.tokens() == 0) return std::nullopt;
    return Layout(call.shape, call.parameters.key_mask.keys, tiling_);
  }

  Shape family_;
  cuda::Module module_;
  cuda::Kernel attend_;
  std::optional<cuda::Kernel> summarize_, combine_;
  Tiling tiling_;
  int box_keys_;  // 0 unless the kernel loads through TMA
};

}  // namespace

std::unique_ptr<Plan> load_plan(const Shape& family, const Config& settings, const Gpu& gpu,
                                const std::string& cubin) {
  return std::make_unique<AttentionPlan>(family, settings, gpu, cubin);
}

}  // namespace tilewright::attention
