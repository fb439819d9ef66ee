#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "libtorch/dispatcher.h"
#include "worker/attention/attention.h"

namespace tilewright::worker {
namespace {

using torch::call_for, torch::kNone;
using namespace attention;  // NOLINT(google-build-using-namespace): for the slots

Tensors gradients(const std::tuple<Tensor, Tensor, Tensor>& results) {
  Tensors outputs;
  std::tie(outputs[kDQ], outputs[kDK], outputs[kDV]) = results;
  return outputs;
}

Call bind_flash(const Shape& shape, const Tensors& inputs) {
  const auto offsets = [&](Slot slot) {
    return shape.packed ? inputs[slot] : torch::placeholder();
  };
  std::optional<std::int64_t> left;
  std::optional<std::int64_t> right;
  if (shape.window != 0) {
    left = shape.window - 1;
    right = shape.causal ? 0 : shape.window - 1;
  }
  const Tensor unused = torch::full({2}, 0, inputs[kQ].options().of(Type::int64));
  return [=, q_offsets = offsets(kCuSeqlensQ), k_offsets = offsets(kCuSeqlensK)] {
    return gradients(call_for<Tensor, Tensor, Tensor>(
        "_flash_attention_backward", inputs[kDOut], inputs[kQ], inputs[kK], inputs[kV],
        inputs[kOut], inputs[kLse], q_offsets, k_offsets, shape.seq_len, shape.kv_len, 0.0,
        shape.causal, unused, unused, kNone, left, right));
  };
}

Call bind_cudnn(const Shape& shape, const Tensors& inputs) {
  const Tensor unused = torch::full({}, 0, inputs[kQ].options().of(Type::int64));
  return [=, none = torch::placeholder()] {
    const auto head_major = [&](Slot slot) { return inputs[slot].transpose(1, 2); };
    Tensors outputs = gradients(call_for<Tensor, Tensor, Tensor>(
        "_scaled_dot_product_cudnn_attention_backward", head_major(kDOut), head_major(kQ),
        head_major(kK), head_major(kV), head_major(kOut), inputs[kLse].unsqueeze(-1), unused,
        unused, none, none, none, shape.seq_len, shape.kv_len, 0.0, shape.causal));
    for (const Slot slot : {kDQ, kDK, kDV}) outputs[slot] = outputs[slot].transpose(1, 2);
    return outputs;
  };
}

bool flash_serves(const Shape& shape) {
  return shape.uses_only({"causal", "top_left", "window", "packed", "deterministic"}) &&
         (!shape.top_left || (shape.seq_len == shape.kv_len && !shape.packed));
}

class BackwardHarness final : public Harness {
 public:
  // No published record has gradients, and on the published values they are mostly noise.
  [[nodiscard]] Tensors inputs(const Problem& problem, const InputOptions& options) const override {
    InputOptions own = options;
    if (own.kind == InputKind::published) own.kind = InputKind::normal;
    return backward_inputs(problem, own);
  }

  [[nodiscard]] std::vector<std::size_t> streamed_slots() const override {
    return {kQ, kK, kV, kOut, kDOut};
  }

  [[nodiscard]] std::string_view reference_name() const override { return "sdpa_math_fp32"; }

  [[nodiscard]] Tensors reference(const Problem& problem, const Tensors& inputs,
                                  bool fp64) const override {
    return backward_reference(problem, inputs, {.fp64 = fp64});
  }

  [[nodiscard]] std::vector<Output> outputs(const Problem& problem) const override {
    const Shape shape(problem);
    // A key's gradient adds up its group's, and each grows with the channels of v.
    const double spread =
        std::sqrt(std::max(1.0, 1.0 * shape.group_size() * shape.head_dim_v / shape.head_dim));
    std::vector<Output> all;
    for (const Buffer& buffer : backward::op().buffers(problem)) {
      if (buffer.is_output) all.push_back({buffer.slot, buffer.name, {0.02, 0.1 * spread}, 0x1p-7});
    }
    return all;
  }

  [[nodiscard]] std::vector<Baseline> baselines(const Problem& problem) const override {
    return backward_baselines(problem);
  }

  // The hard kinds cancel in dq's sums, so only a peer's error on them says what to expect.
  [[nodiscard]] std::optional<ErrorBound> error_bound(
      const Problem& problem, std::string_view /*precision*/) const override {
    const Problem small = shrunken(problem);
    const Shape shape(small);
    if (!flash_serves(shape)) return ErrorBound{small, "flash", 1.1, {InputKind::normal}};
    std::vector<InputKind> kinds = input_kinds(shape.dtype);
    std::erase(kinds, InputKind::published);
    return ErrorBound{small, "flash", 1.1, kinds};
  }
};

}  // namespace

std::vector<Baseline> backward_baselines(const Problem& problem) {
  const Shape shape(problem);
  std::vector<Baseline> baselines;
  if (shape.uses_only({"causal", "top_left", "deterministic"}) &&
      (!shape.causal || shape.top_left || shape.seq_len == shape.kv_len)) {
    baselines.push_back({"cudnn", std::bind_front(bind_cudnn, shape)});
  }
  if (flash_serves(shape)) baselines.push_back({"flash", std::bind_front(bind_flash, shape)});
  return baselines;
}

const Harness& backward_harness() {
  static const BackwardHarness harness;
  return harness;
}

}  // namespace tilewright::worker
