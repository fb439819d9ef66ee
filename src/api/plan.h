#pragma once

#include <tilewright/tilewright.h>

#include "api/call.h"
#include "cuda/context.h"
#include "ops/op.h"

// A loaded kernel, with why it was chosen. All that it refers to lives as long as its family.
struct TwPlan {
  const tilewright::Plan& kernel;
  const TwAnswer& answer;
  const tilewright::api::CallReader& calls;
  const tilewright::cuda::PrimaryContext& context;

  void launch(const tilewright::Arguments& arguments, void* scratch, void* stream) const {
    const tilewright::cuda::ContextScope scope(context);
    kernel.launch(arguments, scratch, static_cast<CUstream>(stream));
  }
};
