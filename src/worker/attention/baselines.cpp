#include <array>
#include <functional>
#include <limits>
#include <optional>

#include "libtorch/dispatcher.h"
#include "worker/attention/attention.h"

namespace tilewright::worker {
namespace {

using torch::call_for, torch::kNone;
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
  return shape.window != 0 || shape.key_mask || shape.kv_lens || shape.mask != MaskKind::none ||
         (causal_hides_keys(shape) && !aligns_top_left(shape));
}

// Additive, with four axes.
Tensor sdpa_mask(const Shape& shape, const Tensors& inputs) {
  if (shape.mask == MaskKind::additive) return inputs[kMask];
  if (shape.mask == MaskKind::boolean) {
    return torch::full(inputs[kMask].sizes(), 0, inputs[kQ].options())
        .masked_fill_(inputs[kMask].logical_not(), -std::numeric_limits<double>::infinity());
  }
  const bool varies_by_row = causal_hides_keys(shape) || shape.window != 0;
  const std::int64_t rows = varies_by_row ? shape.seq_len : 1;
  Tensor mask = torch::full({shape.batch, 1, rows, shape.kv_len}, 0, inputs[kQ].options());
  for (int index = 0; index < shape.batch; ++index) {
    const int keys = shape.kv_lens ? inputs[kKvLens][index].item<int>() : shape.kv_len;
    const std::int64_t end = shape.top_left ? shape.seq_len : keys;
    const Tensor positions = torch::arange(end - rows, end, inputs.device());
    const Tensor visible = visible_keys(shape, positions, shape.kv_len);
    visible.slice(1, keys).fill_(false);
    if (shape.key_mask) visible.logical_and_(inputs[kKeyMask][index]);
    mask[index].masked_fill_(visible.logical_not(), -std::numeric_limits<double>::infinity());
  }
  return mask;
}

// By its own C function: the dispatcher's call mixes up the types of this op's results.
Tensor cudnn_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                       const std::optional<Tensor>& mask, bool is_causal) {
  if (!q.device().is_cuda()) throw torch::Failure("cuDNN needs a GPU");
  torch::Handle bias = mask ? mask->handle() : nullptr;
  std::array<torch::Handle, 7> results{};
  auto& [out, lse, q_offsets, k_offsets, seed, offset, debug_mask] = results;
  std::int64_t longest = 0;
  torch::check(torch::cuda_abi().aoti_torch_cuda__scaled_dot_product_cudnn_attention(
                   q.handle(), k.handle(), v.handle(), mask ? &bias : nullptr, 0, 0,
                   is_causal ? 1 : 0, 0, nullptr, &out, &lse, &q_offsets, &k_offsets, &longest,
                   &longest, &seed, &offset, &debug_mask),
               "cuDNN's attention");
  return std::vector<Tensor>(results.begin(), results.end()).front();
}

// The ops under SDPA's backends, since the stable ABI cannot choose among them.
Call bind_sdpa(bool is_cudnn, const Shape& shape, const Tensors& inputs) {
  // A mask does not keep the NaN of unused slots out of a product.
  const auto head_major = [&](Slot slot) {
    return (shape.kv_lens ? torch::call("nan_to_num", inputs[slot]) : inputs[slot]).transpose(1, 2);
  };
  const auto mask = needs_mask(shape) ? std::optional(sdpa_mask(shape, inputs)) : std::nullopt;
  const bool is_causal = !mask && causal_hides_keys(shape);
  return [=, q = head_major(kQ), k = head_major(kK), v = head_major(kV)] {
    Tensors outputs;
    outputs[kOut] = (is_cudnn ? cudnn_attention(q, k, v, mask, is_causal)
                              : std::get<0>(call_for<Tensor, Tensor>(
                                    "_scaled_dot_product_attention_math", q, k, v, mask, 0.0,
                                    is_causal, kNone, kNone, shape.heads != shape.kv_heads)))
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
    outputs[kOut] = std::get<0>(call_for<Tensor, Tensor, Tensor, Tensor, Tensor>(
        "_flash_attention_forward", inputs[kQ], inputs[kK], inputs[kV], q_offsets, k_offsets,
        shape.seq_len, shape.kv_len, 0.0, shape.causal, false, kNone, left, right));
    return outputs;
  };
}

}  // namespace

std::vector<Baseline> attention_baselines(const Problem& problem) {
  const Shape shape(problem);
  const bool has_mask_alone =
      shape.uses_only({"mask", "lse", "head_dim_v"}) && shape.mask != MaskKind::fp32;
  if (!has_mask_alone && !shape.uses_only({"causal", "top_left", "window", "lse", "key_mask",
                                           "kv_lens", "packed", "head_dim_v"})) {
    return {};
  }
  const double head_scores = 1.0 * shape.batch * shape.seq_len * shape.kv_len;
  const bool mask_fits = head_scores <= kMostScores || (!shape.causal && shape.window == 0);
  const bool aligns_bottom_right =
      !shape.top_left || (shape.seq_len == shape.kv_len && !shape.packed);

  std::vector<Baseline> baselines;
  if (!shape.packed && (mask_fits || !needs_mask(shape))) {
    baselines.push_back({"cudnn", std::bind_front(bind_sdpa, true, shape)});
  }
  if (shape.uses_only({"causal", "top_left", "window", "lse", "packed"}) && aligns_bottom_right &&
      shape.head_dim <= 256) {
    baselines.push_back({"flash", std::bind_front(bind_flash, shape)});
  }
  // It also repeats k and v for every query head.
  const double repeated_keys = 1.0 * shape.batch * shape.kv_len * shape.head_dim;
  if (!shape.packed && shape.heads * std::max(head_scores, repeated_keys) <= kMostScores) {
    baselines.push_back({"eager", std::bind_front(bind_sdpa, false, shape)});
  }
  return baselines;
}

}  // namespace tilewright::worker
