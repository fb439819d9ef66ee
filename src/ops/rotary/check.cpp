#include "ops/rotary/check.h"

#include <algorithm>
#include <numeric>

namespace tilewright::rotary {

ErrorLimit error_limit_of(const Shape& family) {
  if (family.norm == Norm::none) return {};
  const double unit = family.dtype == DType::bf16   ? 0x1p-7
                      : family.dtype == DType::fp16 ? 0x1p-10
                                                    : 0x1p-16;
  return {.rtol = 2 * unit, .atol = 32 * unit, .span_l1 = unit};
}

ErrorLimit cache_limit_of(const Shape& family) {
  ErrorLimit limit = error_limit_of(family);
  if (family.fp8_cache && family.norm != Norm::none)
    limit = {.rtol = 0.15, .atol = limit.atol + 0x1p-9, .span_l1 = 0.04};
  return limit;
}

CheckCase check_case_of(const Problem& problem) {
  constexpr int kMostElements = 1 << 20;
  const Shape family(problem);
  const int seq_len =
      std::min(kMostElements / (family.heads + family.kv_heads) / family.head_dim | 1, 37);
  CheckCase made{problem};
  made.problem.values["batch"] = 3;
  made.problem.values["seq_len"] = seq_len;
  made.ranges[kPositionIds] = {0, seq_len};
  made.inouts = {kQ, kK};
  for (const Slot slot : {kQ, kK, kQOut, kKOut}) made.limits[slot] = error_limit_of(family);
  for (const Slot slot : {kQNorm, kKNorm}) made.ranges[slot] = {-0.5, 0.5};
  made.limits[kKCache] = cache_limit_of(family);
  made.ranges[kKScale] = made.ranges[kVScale] = {1, 2};
  std::vector<int>& slots = made.integers[kSlots];
  slots.resize(std::size_t{3} * seq_len);
  std::iota(slots.rbegin(), slots.rend(), 0);
  made.scalars[kEps] = 0.25;  // large enough to show
  made.scalars[kWeightOffset] = 1;
  return made;
}

kernel::RotaryReferenceParameters reference_parameters(const Shape& family, const Arguments& call,
                                                       bool is_key, const TensorView& out) {
  const bool is_cached = is_key && family.append;
  return {
      .in = elements_of(call.tensors[is_key ? kK : kQ]),
      .out = elements_of(out),
      .cos = elements_of(call.tensors[kCos]),
      .sin = elements_of(call.tensors[kSin]),
      .position_ids = static_cast<const kernel::i64*>(call.tensors[kPositionIds].data),
      .tokens = static_cast<int>(out.shape[0] * out.shape[1]),
      .seq_len = static_cast<int>(out.shape[1]),
      .heads = static_cast<int>(out.shape[2]),
      .head_dim = family.head_dim,
      .pairs = family.rotary_dim,
      .interleaved = family.interleaved,
      .wide_tables = family.wide_tables,
      .complex_tables = family.complex_tables,
      .has_norm = family.norm != Norm::none,
      .centres = family.norm == Norm::layer,
      .across_heads = family.across_heads,
      .rounds_twice = family.rounds_twice,
      .weight = elements_of(call.tensors[is_key ? kKNorm : kQNorm]),
      .bias = elements_of(call.tensors[is_key ? kKBias : kQBias]),
      .eps = static_cast<float>(call.scalars[kEps]),
      .weight_offset = static_cast<float>(call.scalars[kWeightOffset]),
      .slots = is_cached ? static_cast<const int*>(call.tensors[kSlots].data) : nullptr,
      .scale = {is_cached ? static_cast<const float*>(call.tensors[kKScale].data) : nullptr, 1}};
}

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu) {
  const auto launch = [family](const CheckKernel& kernel, const Arguments& call, CUstream stream) {
    for (const auto& [slot, out] : {std::pair{kQ, kQOut}, {kK, family.append ? kKCache : kKOut}}) {
      if (call.tensors[slot].rank == 0) continue;
      kernel::RotaryReferenceParameters p = reference_parameters(
          family, call, slot == kK, call.tensors[family.in_place ? slot : out]);
      kernel.launch(std::int64_t{p.heads} * p.tokens, &p, stream);
    }
    if (family.head_dim_v == 0) return;
    kernel::RotaryReferenceParameters p =
        reference_parameters(family, call, true, call.tensors[kVCache]);
    p.in = elements_of(call.tensors[kV]);
    p.head_dim = family.head_dim_v;
    p.pairs = p.has_norm = 0;
    p.scale.data = static_cast<const float*>(call.tensors[kVScale].data);
    kernel.launch(std::int64_t{p.heads} * p.tokens, &p, stream);
  };
  return builtin_reference(check_source("rotary", gpu), launch);
}

}  // namespace tilewright::rotary
