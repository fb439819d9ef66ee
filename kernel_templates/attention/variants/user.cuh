// What a user's variant sees. Its file is compiled inside this namespace, and defines `Function`.
// The namespace lies outside the kernels' own, whose min() and max() would truncate a float.
#pragma once

#include "attention/variants/variant.cuh"
#include "common/ptx/basic.cuh"
#include "common/ptx/convert.cuh"

namespace tilewright_user {

using tilewright::kernel::exp2_fast, tilewright::kernel::reciprocal_fast;
using tilewright::kernel::Half, tilewright::kernel::narrow, tilewright::kernel::widen;
using tilewright::kernel::i64, tilewright::kernel::u16, tilewright::kernel::u32,
    tilewright::kernel::u64, tilewright::kernel::u8;
using tilewright::kernel::Key, tilewright::kernel::RowIndex, tilewright::kernel::RowResult,
    tilewright::kernel::Score;
using Tensor = tilewright::kernel::UserTensor;

struct Variant : tilewright::kernel::Variant {
  using Arguments = tilewright::kernel::UserArguments;

  static DEVICE const Arguments& arguments(const tilewright::kernel::AllVariantArguments& all,
                                           int /*place*/) {
    return all.user;
  }
};

}  // namespace tilewright_user
