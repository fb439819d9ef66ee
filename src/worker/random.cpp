#include "worker/random.h"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "libtorch/dispatcher.h"

namespace tilewright::worker {
namespace {

using torch::call, torch::Operand, torch::Tensor, torch::Type;

// Bounds the 64-bit temporaries.
constexpr std::int64_t kChunkElements = std::int64_t{1} << 24;

Tensor shifted(const Tensor& bits, int by) {
  return call("bitwise_right_shift.Tensor", bits, Operand(by).tensor());
}

// SplitMix64's rounds. Products wrap around.
Tensor mixed(const Tensor& counter, std::uint64_t key) {
  const auto word = [](std::uint64_t value) { return Operand(static_cast<std::int64_t>(value)); };
  const Tensor bits = counter.mul(word(0x9e3779b97f4a7c15));
  call("bitwise_xor_.Tensor", bits, word(key).tensor());
  call("bitwise_xor_.Tensor", bits, shifted(bits, 30)).mul_(word(0xbf58476d1ce4e5b9));
  call("bitwise_xor_.Tensor", bits, shifted(bits, 27)).mul_(word(0x94d049bb133111eb));
  return bits;
}

// The top 24 bits, as a number in (-1, 1) that is never 0.
Tensor signed_fraction(const Tensor& bits) {
  return shifted(bits, 40).to(Type::fp32).add(0.5).mul_(0x1p-23);
}

}  // namespace

Tensor Random::draw(const torch::Sizes& sizes, torch::Options options,
                    const std::function<Tensor(const Tensor&)>& from_bits) {
  const std::uint64_t key = engine_();
  Tensor values = torch::empty(sizes, options);
  const std::int64_t count = values.numel();
  for (std::int64_t begin = 0; begin < count; begin += kChunkElements) {
    const std::int64_t end = std::min(begin + kChunkElements, count);
    values.flatten()
        .slice(0, begin, end)
        .copy_(from_bits(mixed(torch::arange(begin, end, options.device), key)));
  }
  return values;
}

// Box and Muller's transform.
Tensor Random::normal(const torch::Sizes& sizes, torch::Options options) {
  return draw(sizes, options, [](const Tensor& bits) {
    const Tensor radius = call("sqrt_", call("log_", signed_fraction(bits).abs()).mul_(-2));
    const Tensor angle = signed_fraction(bits.mul(1 << 24)).mul_(std::numbers::pi);
    return radius.mul_(call("cos_", angle));
  });
}

Tensor Random::uniform(const torch::Sizes& sizes, double least, double beyond,
                       torch::Options options) {
  return draw(sizes, options, [&](const Tensor& bits) {
    const Tensor share = shifted(bits, 11).to(Type::fp64).mul_(0x1p-53).add(0.5);
    const Tensor values = share.mul_(beyond - least).add(least);
    if (!is_floating(options.type)) return call("floor_", values);
    const Tensor rounded = values.to(options.type);
    return Tensor(rounded.masked_fill_(rounded.ge(beyond), least));
  });
}

std::vector<int> Random::permutation(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::shuffle(numbers, engine_);
  return numbers;
}

}  // namespace tilewright::worker
