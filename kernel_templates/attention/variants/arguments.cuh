// What a call passes to its variants. The host compiles this file too.
#pragma once

#include "common/base.cuh"

namespace tilewright::kernel {

// Queries and keys count from their sequence's start. At a tile's ragged edge a hook gets the last
// query again, and keys up to 255 past the last. Those results are dropped.
struct RowIndex {
  int batch, head, query;
};

// To one that is built in.
struct VariantArguments {
  Elements tensor;
  float scalars[2];
};

// Strides are in elements. Axes past its rank have a size of 1.
struct UserTensor {
  static constexpr int kAxes = 6;

  const void* data;
  int sizes[kAxes];
  i64 strides[kAxes];

  // An index outside the tensor reads its nearest element.
  template <class Stored, class... Index>
  PORTABLE Stored at(Index... index) const {
    static_assert(sizeof...(Index) <= kAxes);
    i64 offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset += offset_along(axis++, index)), ...);
    return static_cast<const Stored*>(data)[offset];
  }

  template <class Index>
  PORTABLE i64 offset_along(int axis, Index index) const {
    const int last = sizes[axis] - 1;
    const Index positive = index < 0 ? 0 : index;
    return u32(positive > last ? last : positive) * strides[axis];
  }
};

// One number in each type, so that no kernel has to convert it.
struct UserScalar {
  double as_double;
  float as_float;
  int as_int;
};

struct UserArguments {
  static constexpr int kTensors = 16;
  static constexpr int kScalars = 64;

  UserScalar scalars[kScalars];
  UserTensor tensors[kTensors];
};

// This ends a kernel's parameters, so that a launch with no user's variant copies none of `user`.
struct AllVariantArguments {
  static constexpr int kMostBuiltIn = 4;

  VariantArguments built_in[kMostBuiltIn];
#if !defined(__CUDACC_RTC__) || defined(HAS_USER_VARIANT)
  UserArguments user;
#endif
};

}  // namespace tilewright::kernel
