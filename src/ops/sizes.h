#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/problem.h"
#include "ops/arguments.h"
#include "ops/keys.h"

namespace tilewright {

// What sets a problem apart within its family, as plain numbers that are cheap to compare. They
// stand in the order of the op's size keys, and the rest are 0.
using CallSizes = std::array<std::int64_t, 5>;

// Sizes that are close share a range, and so a plan. A range ends at a number with this many
// significant bits, which keeps whole tiles apart: 1408 tokens from 1472.
inline constexpr int kBitsOfARange = 5;

// Different for each range, never 0, and below 2^63.
std::uint64_t key_of_range(const CallSizes& end);

// Reads the sizes of one family's calls and problems.
class SizeReader {
 public:
  // The keys must outlive it.
  SizeReader(const Keys& keys, Problem family) : keys_(&keys), family_(std::move(family)) {}
  virtual ~SizeReader() = default;

  // Safe on arguments that have not been checked. It never allocates.
  [[nodiscard]] virtual CallSizes of_call(const Arguments& arguments) const = 0;
  // Throws what a launch would throw, and needs no kernel.
  virtual void check(const Arguments& arguments) const = 0;

  [[nodiscard]] virtual CallSizes of_problem(const Problem& problem) const = 0;
  // Each size is brought into its key's range. Together they may still be a problem that Op::parse
  // refuses.
  [[nodiscard]] virtual Problem problem(const CallSizes& sizes) const;
  [[nodiscard]] Problem smallest_problem() const { return problem({}); }

  // The index of a size that is likely to grow from call to call, as a decode loop's keys do.
  [[nodiscard]] virtual std::optional<std::size_t> growing(const CallSizes& /*sizes*/) const {
    return std::nullopt;
  }
  // Sizes that stand for all others: some config that is legal for one of them is legal for any.
  [[nodiscard]] virtual std::vector<CallSizes> typical() const { return {}; }
  // A growing size goes by powers of two.
  [[nodiscard]] virtual CallSizes end_of_range(const CallSizes& sizes) const;
  // Whether a config may be legal for some sizes of a range and not for others.
  [[nodiscard]] virtual bool is_constrained() const { return false; }

 private:
  const Keys* keys_;
  Problem family_;
};

}  // namespace tilewright
