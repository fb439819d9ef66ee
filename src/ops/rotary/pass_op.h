#pragma once

#include "ops/rotary/rotary.h"

namespace tilewright::rotary {

enum class Pass : std::uint8_t { forward, backward };

// What rotary and rotary_backward share: their keys, limits and constants.
class PassOp : public Op {
 public:
  PassOp(const char* name, Pass pass, int launch_version);

  void check_scalars(const Problem& problem, const Arguments& arguments) const override;
  [[nodiscard]] double distance(const Problem& wanted, const Problem& tuned, const Config& winner,
                                const Gpu& gpu) const override;

 protected:
  // The tables and the positions.
  static std::vector<Buffer> table_buffers(const Shape& shape);

  void check(const Problem& problem) const override;
  [[nodiscard]] Parameters constants(const Problem& problem) const override;
  [[nodiscard]] Parameters sizes(const Problem& /*problem*/) const override { return {}; }

 private:
  Pass pass_;
};

// The batch and the length, which a call has in the tensor at `slot`.
class TokenSizes : public SizeReader {
 public:
  TokenSizes(const Keys& keys, const Problem& family, Slot slot)
      : SizeReader(keys, family), slot_(slot) {}

  [[nodiscard]] CallSizes of_call(const Arguments& arguments) const override;
  [[nodiscard]] CallSizes of_problem(const Problem& problem) const override;

 private:
  Slot slot_;
};

}  // namespace tilewright::rotary
