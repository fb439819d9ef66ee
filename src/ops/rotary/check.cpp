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

ReferenceKernel reference_kernel_of(const Shape& family, const Gpu& gpu) {
  const auto launch = [family](const CheckKernel& kernel, const Arguments& call, CUstream stream) {
    for (const auto& [slot, out] : {std::pair{kQ, kQOut}, {kK, kKOut}}) {
      const TensorView& in = call.tensors[slot];
      if (in.rank == 0) continue;
      kernel::RotaryReferenceParameters parameters{
          .in = elements_of(in),
          .out = elements_of(family.in_place ? in : call.tensors[out]),
          .cos = elements_of(call.tensors[kCos]),
          .sin = elements_of(call.tensors[kSin]),
          .position_ids = static_cast<const kernel::i64*>(call.tensors[kPositionIds].data),
          .tokens = static_cast<int>(in.shape[0] * in.shape[1]),
          .seq_len = static_cast<int>(in.shape[1]),
          .heads = static_cast<int>(in.shape[2]),
          .head_dim = family.head_dim,
          .pairs = family.rotary_dim,
          .interleaved = family.interleaved,
          .wide_tables = family.wide_tables,
          .complex_tables = family.complex_tables,
          .has_norm = family.norm != Norm::none,
          .centres = family.norm == Norm::layer,
          .across_heads = family.across_heads,
          .rounds_twice = family.rounds_twice,
          .weight = elements_of(call.tensors[slot == kQ ? kQNorm : kKNorm]),
          .bias = elements_of(call.tensors[slot == kQ ? kQBias : kKBias]),
          .eps = static_cast<float>(call.scalars[kEps]),
          .weight_offset = static_cast<float>(call.scalars[kWeightOffset])};
      kernel.launch(in.shape[2] * parameters.tokens, &parameters, stream);
    }
  };
  return builtin_reference(check_source("rotary", gpu), launch);
}

}  // namespace tilewright::rotary
