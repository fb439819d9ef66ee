#pragma once

#include "ops/attention/attention.h"

namespace tilewright::attention {

// The family with a call's batch and lengths. Safe on arguments that have not been checked.
Shape with_sizes_of(const Shape& family, const Arguments& arguments);

class AttentionSizes : public SizeReader {
 public:
  AttentionSizes(const Keys& keys, const Problem& family);

  [[nodiscard]] CallSizes of_call(const Arguments& arguments) const override;
  void check(const Arguments& arguments) const override;
  [[nodiscard]] CallSizes of_problem(const Problem& problem) const final;
  [[nodiscard]] Problem problem(const CallSizes& sizes) const final;
  [[nodiscard]] std::optional<std::size_t> growing(const CallSizes& sizes) const override;
  [[nodiscard]] std::vector<CallSizes> typical() const override;
  [[nodiscard]] CallSizes end_of_range(const CallSizes& sizes) const final;

 protected:
  [[nodiscard]] CallSizes true_sizes(const Arguments& arguments) const;

 private:
  [[nodiscard]] CallSizes mixed_step() const;

  Shape family_;
};

}  // namespace tilewright::attention
