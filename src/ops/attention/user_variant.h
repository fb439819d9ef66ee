#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/arguments.h"

namespace tilewright::attention {

// A user's CUDA file of hooks. See kernel_templates/attention/variants/user.cuh.
struct UserVariant {
  static constexpr std::size_t kMaxBytes = std::size_t{1} << 20;

  // From a line "// tensor: fp32 2".
  struct Tensor {
    std::optional<DType> dtype;  // none for "any"
    int rank;

    // [least, beyond) of made-up values. Zeros mean the same in any type.
    [[nodiscard]] std::pair<double, double> range() const {
      if (!dtype) return {0, 1};
      return *dtype <= DType::fp32 ? std::pair(0.01, 0.1) : std::pair(0.0, 3.0);
    }
  };

  std::string name;  // a hash of its code and its tensors' types, which is all that records hold
  std::string source;
  std::vector<Tensor> tensors{};
  std::vector<double> scalars{};  // from lines "// scalar: 30": examples, for checks and tunings
};

// Throws unless the word could be a variant's name, or is "none".
void check_variant_name(const std::string& word);

// These are thread-safe, and a variant lives as long as the process. An added one is also kept in
// the user's cache, where this machine's tuner and worker find it.
const UserVariant& add_variant(std::string_view source);
const UserVariant& read_variant(const std::filesystem::path& file);
const UserVariant* find_variant(std::string_view name);

}  // namespace tilewright::attention
