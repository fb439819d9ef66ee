#include "ops/attention/backward/check.h"

#include <algorithm>
#include <cmath>

#include "cuda/driver.h"
#include "ops/attention/backward/binding.h"
#include "ops/attention/check.h"

namespace tilewright::attention::backward {

// The gradients follow from `out` and the log-sum-exp whatever those hold, so they are drawn too.
CheckCase check_case_of(const Problem& problem, const Gpu& gpu) {
  const Shape family(problem);
  // With more tiles than the GPU runs at once, so that workers take a second one, and some are cut.
  constexpr int kTilesOfAHead = kCheckedBatch * kernel::ceil_div(kCheckedKeys, 128);
  const int group_size = family.group_size();
  const int kv_heads = std::min(gpu.sm_count * 9 / 8 / kTilesOfAHead + 1, kMaxHeads / group_size);
  const int seq_len = std::min(8 * gpu.sm_count / group_size | 1, kMostCheckedQueries);
  CheckCase made{resized_for_check(problem, seq_len, kv_heads)};

  const double spread = std::sqrt(1.0 * group_size * family.head_dim_v / family.head_dim);
  const ErrorLimit usual{.rtol = 0.02, .atol = 0.05 * std::max(spread, 1.0), .span_l1 = 0.02};
  const bool has_function = family.variant != nullptr;
  // A user's scores and slopes may be of any size, so they get their true log-sum-exp, and limits
  // that are relative.
  if (has_function) made.earlier = forward_of(made.problem);
  const ErrorLimit relative{.atol = 1e30, .span_l1 = 0.02, .span_atol = 1e-3};
  const ErrorLimit limit = has_function ? relative : usual;
  made.limits = {{kDQ, limit},
                 {kDK, limit},
                 {kDV, limit},
                 {kDMask, {.rtol = 1e-2, .atol = 1e-2, .span_l1 = 1e-2}},
                 {kDSinks, {.rtol = 1e-3, .atol = 0.5}}};
  make_up_inputs(made);
  made.ranges[kLse] = {6, 7};
  if (family.mask_grad) {
    // The mask takes the shape that its gradient is given.
    const std::vector<Buffer> buffers = op().buffers(made.problem);
    const std::vector<std::int64_t>& sizes =
        std::ranges::find(buffers, kDMask, &Buffer::slot)->shape;
    TensorView& mask = made.tensors.at(kMask).view;
    std::ranges::copy(sizes, mask.shape.begin());
  }
  return made;
}

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu) {
  const auto launch = [family](const CheckKernel& kernel, const Arguments& call, CUstream stream) {
    const auto& tensors = call.tensors;
    Arguments narrow = call;  // the gradients may be fp32
    for (const Slot slot : {kDQ, kDK, kDV}) narrow.tensors[slot].dtype = family.dtype;
    const Binding bound(family, narrow);
    kernel::BackwardReferenceParameters parameters{
        .d_out = elements_of(tensors[kDOut]),
        .dq = elements_of(tensors[kDQ]),
        .dk = elements_of(tensors[kDK]),
        .dv = elements_of(tensors[kDV]),
        .sinks = bound.gradients.sinks,
        .d_lse = bound.gradients.d_lse,
        .d_sinks = bound.gradients.d_sinks,
        .d_mask = bound.gradients.d_mask,
        .key_slots =
            static_cast<int>(tensors[kK].shape[0] * (family.packed ? 1 : tensors[kK].shape[1])),
        .forward = reference_parameters(bound.forward, call)};
    if (bound.d_mask_bytes > 0) {
      cuda::check(
          TILEWRIGHT_DRIVER(cuMemsetD8Async)(reinterpret_cast<CUdeviceptr>(parameters.d_mask.data),
                                             0, bound.d_mask_bytes, stream),
          "clearing d_mask");
    }
    const kernel::AttentionReferenceParameters& p = parameters.forward;
    const std::int64_t warps =
        std::int64_t{p.tokens + 1} * p.heads + std::int64_t{parameters.key_slots} * p.kv_heads;
    kernel.launch(32 * warps, &parameters, stream);
  };
  return builtin_reference(check_source("attention_backward", gpu, reference_prelude(family)),
                           launch);
}

}  // namespace tilewright::attention::backward
