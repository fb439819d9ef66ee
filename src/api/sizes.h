#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>

#include "ops/manifest/binding.h"
#include "ops/op.h"

// What sets a problem apart within its family, as plain numbers that are cheap to compare.
namespace tilewright::api {

// Those that an op or a family lacks are 0.
struct Sizes {
  std::int64_t batch = 0;
  std::int64_t seq_len = 0;
  std::int64_t kv_len = 0;
  std::int64_t total_tokens = 0;
  std::int64_t total_kv_tokens = 0;
  manifest::SizeValues own{};  // a user's op has these alone

  // A few queries against cached keys, which grow with each step.
  [[nodiscard]] bool is_decoding() const { return kv_len > 0 && seq_len <= 16; }

  auto operator<=>(const Sizes&) const = default;
};

// Reads the sizes of one family's calls and problems.
class SizeReader {
 public:
  // Takes "OP key=value...", and ignores sizes in it.
  static Problem parse_family(std::string_view text);

  explicit SizeReader(Problem family);

  // Safe on arguments that have not been checked.
  [[nodiscard]] Sizes of(const Arguments& arguments) const;
  [[nodiscard]] Sizes of(const Problem& problem) const;

  // Throws what a launch would throw, and needs no kernel.
  void check(const Arguments& arguments) const;

  // Each size is within its key's range, but together they may be a problem that Op::parse refuses.
  [[nodiscard]] Problem problem(const Sizes& sizes) const;
  [[nodiscard]] Problem smallest_problem() const { return problem({}); }

  // Whether a config may be legal for some sizes of a range and not for others.
  [[nodiscard]] bool is_constrained() const {
    return manifest_ != nullptr && !manifest_->size_constraints.empty();
  }

 private:
  Problem family_;
  const manifest::Manifest* manifest_ = nullptr;
  std::optional<manifest::Binding> binding_;
  bool is_attention_;
  bool is_packed_;
  std::int64_t page_size_;
};

// Sizes that are close share a range, and so a plan. A range ends at a number with five significant
// bits, which keeps whole tiles apart: 1408 tokens from 1472. Decoding's keys go by powers of two.
Sizes end_of_range(const Sizes& sizes);

// Different for each range, and never 0.
std::uint64_t key_of_range(const Sizes& end);

}  // namespace tilewright::api
