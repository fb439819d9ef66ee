#include <ATen/Context.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include <limits>
#include <optional>

#include "worker/attention/attention.h"

namespace tilewright::worker {
namespace {

using namespace attention;  // NOLINT(google-build-using-namespace): for the slots

// Eager attention holds a few fp32 copies of all its scores; a mask holds one head's.
constexpr double kMostScores = 1 << 29;

bool aligns_top_left(const Shape& shape) {
  return shape.top_left || (shape.seq_len == shape.kv_len && !shape.kv_lens);
}

// A lone query that is aligned bottom-right sees every key.
bool causal_hides_keys(const Shape& shape) {
  return shape.causal && (shape.top_left || shape.seq_len > 1);
}

// SDPA's own flag covers top-left causal attention and nothing more.
bool needs_mask(const Shape& shape) {
  return shape.window != 0 || shape.key_mask || shape.kv_lens ||
         (causal_hides_keys(shape) && !aligns_top_left(shape));
}

// Additive, [batch, 1, seq_len or 1, kv_len].
at::Tensor sdpa_mask(const Shape& shape, const Tensors& inputs) {
  const bool varies_by_row = causal_hides_keys(shape) || shape.window != 0;
  const std::int64_t rows = varies_by_row ? shape.seq_len : 1;
  at::Tensor mask = at::zeros({shape.batch, 1, rows, shape.kv_len}, inputs[kQ].options());
  for (int index = 0; index < shape.batch; ++index) {
    const int keys = shape.kv_lens ? inputs[kKvLens][index].item<int>() : shape.kv_len;
    const std::int64_t end = shape.top_left ? shape.seq_len : keys;
    const at::Tensor positions = at::arange(end - rows, end, at::device(inputs.device()));
    const at::Tensor visible = visible_keys(shape, positions, shape.kv_len);
    visible.slice(1, keys).fill_(false);
    if (shape.key_mask) visible.logical_and_(inputs[kKeyMask][index]);
    mask[index].masked_fill_(visible.logical_not(), -std::numeric_limits<double>::infinity());
  }
  return mask;
}

Call bind_sdpa(at::SDPBackend backend, const Shape& shape, const Tensors& inputs) {
  // A mask does not keep the NaN of unused slots out of a product.
  const auto head_major = [&](Slot slot) {
    return (shape.kv_lens ? inputs[slot].nan_to_num() : inputs[slot]).transpose(1, 2);
  };
  const auto mask = needs_mask(shape) ? std::optional(sdpa_mask(shape, inputs)) : std::nullopt;
  return [=, q = head_major(kQ), k = head_major(kK), v = head_major(kV)] {
    at::Context& context = at::globalContext();
    context.setSDPUseCuDNN(backend == at::SDPBackend::cudnn_attention);
    context.setSDPUseMath(backend == at::SDPBackend::math);
    context.setSDPUseFlash(false);
    context.setSDPUseMemEfficient(false);
    context.setSDPUseOverrideable(false);
    Tensors outputs;
    outputs[kOut] =
        at::scaled_dot_product_attention(q, k, v, mask, 0.0, !mask && causal_hides_keys(shape),
                                         std::nullopt, shape.heads != shape.kv_heads)
            .transpose(1, 2);
    return outputs;
  };
}

// The op under SDPA's flash backend, which also takes windows, packed batches and bottom-right
// alignment.
Call bind_flash(const Shape& shape, const Tensors& inputs) {
  const auto offsets = [&](Slot slot) {
    return shape.packed ? std::optional(inputs[slot]) : std::nullopt;
  };
  std::optional<std::int64_t> left;
  std::optional<std::int64_t> right;
  if (shape.window != 0) {
    left = shape.window - 1;
    right = shape.causal ? 0 : shape.window - 1;
  }
  return [=, q_offsets = offsets(kCuSeqlensQ), k_offsets = offsets(kCuSeqlensK)] {
    Tensors outputs;
    outputs[kOut] = std::get<0>(at::_flash_attention_forward(
        inputs[kQ], inputs[kK], inputs[kV], q_offsets, k_offsets, shape.seq_len, shape.kv_len, 0.0,
        shape.causal, false, std::optional<double>(), left, right));
    return outputs;
  };
}

}  // namespace

std::vector<Baseline> attention_baselines(const Problem& problem) {
  const Shape shape(problem);
  if (shape.softcap || shape.page_size != 0) return {};
  const double head_scores = 1.0 * shape.batch * shape.seq_len * shape.kv_len;
  const bool mask_fits = head_scores <= kMostScores || (!shape.causal && shape.window == 0);
  const bool aligns_bottom_right =
      !shape.top_left || (shape.seq_len == shape.kv_len && !shape.packed);

  std::vector<Baseline> baselines;
  if (!shape.packed && (mask_fits || !needs_mask(shape))) {
    baselines.push_back(
        {"cudnn", std::bind_front(bind_sdpa, at::SDPBackend::cudnn_attention, shape)});
  }
  if (!shape.key_mask && !shape.kv_lens && aligns_bottom_right) {
    baselines.push_back({"flash", std::bind_front(bind_flash, shape)});
  }
  // It also repeats k and v for every query head.
  const double repeated_keys = 1.0 * shape.batch * shape.kv_len * shape.head_dim;
  if (!shape.packed && shape.heads * std::max(head_scores, repeated_keys) <= kMostScores) {
    baselines.push_back({"eager", std::bind_front(bind_sdpa, at::SDPBackend::math, shape)});
  }
  return baselines;
}

}  // namespace tilewright::worker
