// The PTX that NVRTC makes of the templates, read into functions.
#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::emulator {

// What a GPU would answer with a fault, a hang or a wrong result, or what is not emulated.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// One register, a {list}, or an [address+offset]. Constants have registers of their own.
struct Operand {
  std::vector<int> registers;
  std::int64_t offset = 0;
};

struct Instruction {
  std::vector<std::string> words;  // of the opcode: "add", "s32"
  std::vector<Operand> operands;
  int guard = -1;  // a predicate's register
  bool is_guard_negated = false;
  int target = -1;  // of a branch
  std::string text;

  [[nodiscard]] bool has(std::string_view word) const;
  [[nodiscard]] int reg(std::size_t operand) const { return operands.at(operand).registers.at(0); }
};

struct Function {
  // The registers that a launch fills.
  enum Special : std::uint8_t {
    kThreadIndex,
    kBlockIndex,
    kBlockCount,
    kParameters,
    kDynamicShared,
    kSpecials
  };

  std::vector<Instruction> instructions;
  int registers = kSpecials;
  std::map<int, std::uint64_t> constants;  // by register
  std::size_t parameter_bytes = 0;
  std::size_t static_shared_bytes = 0;
};

std::map<std::string, Function> parse_ptx(std::string_view text);

}  // namespace tilewright::emulator
