#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tilewright {

enum class DType : std::uint8_t { bf16, fp16, fp32, int32, int64, boolean, fp8 };
constexpr std::array<std::string_view, 7> names_of(DType) {
  return {"bf16", "fp16", "fp32", "int32", "int64", "bool", "fp8"};
}

std::string_view dtype_name(DType dtype);
int dtype_bytes(DType dtype);
DType parse_dtype(std::string_view name);

inline constexpr int kMaxRank = 6;

// Device memory that the caller owns. Strides count elements. Rank 0 means absent.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::bf16;
  int rank = 0;
  std::array<std::int64_t, kMaxRank> shape{};
  std::array<std::int64_t, kMaxRank> strides{};
};

// What one call passes. An op numbers its own slots: see `Op::buffers`.
struct Arguments {
  static constexpr std::size_t kMaxTensors = 43;
  static constexpr std::size_t kMaxScalars = 72;

  std::array<TensorView, kMaxTensors> tensors{};
  std::array<double, kMaxScalars> scalars{};
};

}  // namespace tilewright
