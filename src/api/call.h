#pragma once

#include <tilewright/tilewright.h>

#include <array>
#include <string>

#include "ops/op.h"

namespace tilewright::api {

// Turns a C caller's arguments into an op's, and checks what the op cannot see: devices, dtype
// numbers, and tensors that the family would ignore.
class CallReader {
 public:
  // `problem` is any of the family.
  CallReader(const Problem& problem, int device, bool checks_pointers);

  // Allocates only to throw.
  [[nodiscard]] Arguments read(const TwArguments& given) const;

 private:
  void check(std::size_t slot, const TwTensor& tensor) const;

  std::string family_;
  std::array<std::string, Arguments::kMaxTensors> names_;  // empty for a slot that is not used
  int device_;
  bool checks_pointers_;
};

}  // namespace tilewright::api
