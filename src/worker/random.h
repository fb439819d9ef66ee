#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "libtorch/tensor.h"

namespace tilewright::worker {

// Seeded tensors. PyTorch's generator cannot be seeded through its stable ABI, so each element
// comes from a hash of its place, which is the same on every PyTorch and device.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  torch::Tensor normal(const torch::Sizes& sizes, torch::Options options);
  // From [least, beyond). An integer type gets whole numbers.
  torch::Tensor uniform(const torch::Sizes& sizes, double least, double beyond,
                        torch::Options options);
  std::vector<int> permutation(int count);

 private:
  torch::Tensor draw(const torch::Sizes& sizes, torch::Options options,
                     const std::function<torch::Tensor(const torch::Tensor& bits)>& from_bits);

  std::mt19937_64 engine_;
};

}  // namespace tilewright::worker
