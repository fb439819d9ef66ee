#include "worker/inputs.h"

#include <array>
#include <cstddef>

namespace tilewright::worker {
namespace {

constexpr std::array<std::string_view, 7> kNames{"published", "normal", "sharp",   "sink",
                                                 "spike",     "big_v",  "negative"};

}  // namespace

std::string_view kind_name(InputKind kind) { return kNames.at(static_cast<std::size_t>(kind)); }

std::vector<InputKind> input_kinds(DType dtype) {
  std::vector<InputKind> kinds;
  for (std::size_t index = 0; index < kNames.size(); ++index) {
    const auto kind = static_cast<InputKind>(index);
    if (kind != InputKind::big_v || dtype != DType::fp16) kinds.push_back(kind);
  }
  return kinds;
}

}  // namespace tilewright::worker
