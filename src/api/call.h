#pragma once

#include <tilewright/tilewright.h>

#include "runtime/chosen_plan.h"

namespace tilewright::api {

// Turns a C caller's arguments into an op's, and checks what the op cannot see: devices, dtype
// numbers, and tensors that the family would ignore. It allocates only to throw.
Arguments read_call(const Signature& signature, const TwArguments* given);

// See tw_infer_call(). Returns the family.
Problem infer_call(const char* op, TwTensor* tensors, std::size_t count);

}  // namespace tilewright::api
