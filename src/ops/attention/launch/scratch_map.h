#pragma once

#include <cstddef>

#include "core/error.h"
#include "ops/plan.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {

// Refuses more of something than the kernels can number.
inline int counted(std::int64_t count, const char* what) {
  if (count > kMaxSize) {
    throw Error(ErrorKind::unsupported, "the call comes to {} {}; the limit is {}", count, what,
                kMaxSize);
  }
  return static_cast<int>(count);
}

// Lays a call's arrays end to end.
class ScratchMap {
 public:
  // Gives the new array's offset.
  std::size_t reserve(std::size_t bytes) {
    const std::size_t offset = bytes_;
    bytes_ += (bytes + Scratch::kAlignment - 1) / Scratch::kAlignment * Scratch::kAlignment;
    return offset;
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

template <class Type>
void point_at(Type*& pointer, void* scratch, std::size_t offset) {
  pointer = reinterpret_cast<Type*>(static_cast<char*>(scratch) + offset);
}

}  // namespace tilewright::attention
