#pragma once

#include <string>
#include <vector>

#include "ops/attention/attention.h"

namespace tilewright::attention {

// The keys of both passes.
std::vector<Key> shared_keys();

// The forward pass's.
std::vector<Buffer> buffers_of(const Shape& s);

// What the ops of the forward and the backward pass have in common.
class PassOp : public Op {
 public:
  using Op::Op;

  void read_files(Values& typed, const std::string& folder) const final;
  [[nodiscard]] bool has_private_source(const Problem& problem) const final;
  void check_scalars(const Problem& problem, const Arguments& arguments) const final;
  [[nodiscard]] Problem kin(const Problem& problem) const final;
  [[nodiscard]] Problem screening_problem(const Problem& problem) const final;

 protected:
  void check(const Problem& problem) const override;
  [[nodiscard]] Parameters constants(const Problem& problem) const override;
  [[nodiscard]] std::string prelude(const Problem& problem) const final;
};

}  // namespace tilewright::attention
