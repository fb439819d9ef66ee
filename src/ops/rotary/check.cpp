#include "ops/rotary/check.h"

#include <algorithm>

namespace tilewright::rotary {

ErrorLimit error_limit_of(const Shape& family) {
  if (family.norm == Norm::none) return {};
  const double unit = family.dtype == DType::bf16   ? 0x1p-7
                      : family.dtype == DType::fp16 ? 0x1p-10
                                                    : 0x1p-16;
  return {.rtol = 2 * unit, .atol = 32 * unit, .span_l1 = unit};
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
  made.scalars[kEps] = 0.25;  // large enough to show
  made.scalars[kWeightOffset] = 1;
  return made;
}

kernel::RotaryReferenceParameters reference_parameters(const Shape& family, const Arguments& call,
                                                       bool is_key, const TensorView& out) {
  return {.in = elements_of(call.tensors[is_key ? kK : kQ]),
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
          .weight_offset = static_cast<float>(call.scalars[kWeightOffset])};
}

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu) {
  const auto launch = [family](const CheckKernel& kernel, const Arguments& call, CUstream stream) {
    for (const auto& [slot, out] : {std::pair{kQ, kQOut}, {kK, kKOut}}) {
      if (call.tensors[slot].rank == 0) continue;
      kernel::RotaryReferenceParameters p = reference_parameters(
          family, call, slot == kK, call.tensors[family.in_place ? slot : out]);
      kernel.launch(std::int64_t{p.heads} * p.tokens, &p, stream);
    }
  };
  return builtin_reference(check_source("rotary", gpu), launch);
}

}  // namespace tilewright::rotary
