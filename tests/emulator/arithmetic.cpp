// Instructions that each lane does alone, on registers.
#include <cfloat>
#include <cmath>
#include <compare>

#include "emulator/formats.h"
#include "emulator/machine.h"

namespace tilewright::emulator {
namespace {

using Bits = std::uint64_t;

// A register's upper bits mean nothing until a type says how to read it.
struct IntegerType {
  int bits;
  bool is_signed;

  explicit IntegerType(const std::string& name)
      : bits(name == "pred" ? 1 : std::stoi(name.substr(1))), is_signed(name[0] == 's') {}

  Bits operator()(Bits value) const {
    value <<= 64 - bits;
    return is_signed ? static_cast<Bits>(static_cast<std::int64_t>(value) >> (64 - bits))
                     : value >> (64 - bits);
  }
  [[nodiscard]] std::strong_ordering compare(Bits a, Bits b) const {
    const Bits flip = is_signed ? Bits{1} << 63 : 0;
    return ((*this)(a) ^ flip) <=> ((*this)(b) ^ flip);
  }
};

// `formula` takes four sources, and ignores those that the instruction lacks.
template <class Formula>
Action lanewise(const Instruction& instruction, Formula formula) {
  std::array<int, 5> at{};
  std::size_t count = 0;
  for (const Operand& operand : instruction.operands) {
    for (const int number : operand.registers) at.at(count++) = number;
  }
  return plain([at, formula](Warp& warp, Lanes lanes) {
    Register &to = warp[at[0]], &a = warp[at[1]], &b = warp[at[2]], &c = warp[at[3]],
             &d = warp[at[4]];
    for_each_lane(lanes, [&](int i) { to[i] = formula(a[i], b[i], c[i], d[i]); });
  });
}

#define OF_BITS(FORMULA)                                                                  \
  lanewise(instruction,                                                                   \
           [=]([[maybe_unused]] Bits a, [[maybe_unused]] Bits b, [[maybe_unused]] Bits c, \
               [[maybe_unused]] Bits d) -> Bits { return FORMULA; })
#define OF_FLOATS(FORMULA)                                                          \
  lanewise(instruction, [=](Bits x, Bits y, Bits z, Bits) {                         \
    [[maybe_unused]] const float a = as_float(x), b = as_float(y), c = as_float(z); \
    return bits_of(FORMULA);                                                        \
  })

float flushed(float value) { return std::abs(value) < FLT_MIN ? 0 : value; }

float towards_zero(double value) {
  const auto nearest = static_cast<float>(value);
  return std::abs(nearest) > std::abs(value) ? std::nextafter(nearest, 0.0F) : nearest;
}

Action float_action(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  if (name == "add") return OF_FLOATS(a + b);
  if (name == "sub") return OF_FLOATS(a - b);
  if (name == "mul" && instruction.has("rz")) return OF_FLOATS(towards_zero(double{a} * b));
  if (name == "mul") return OF_FLOATS(a * b);
  if (name == "fma") return OF_FLOATS(std::fma(a, b, c));
  if (name == "div") return OF_FLOATS(a / b);
  if (name == "rcp") return OF_FLOATS(1 / a);
  if (name == "rsqrt") return OF_FLOATS(1 / std::sqrt(a));
  if (name == "abs") return OF_FLOATS(std::abs(a));
  if (name == "neg") return OF_FLOATS(-a);
  if (name == "ex2") return OF_FLOATS(flushed(std::exp2(a)));
  if (name == "lg2") return OF_FLOATS(std::log2(a));
  if (name == "min") return OF_FLOATS(std::fmin(a, b));
  if (name != "max") return {};
  return instruction.has("NaN") ? OF_FLOATS(std::isunordered(a, b) ? NAN : std::max(a, b))
                                : OF_FLOATS(std::fmax(a, b));
}

Action paired_fma(const Instruction& instruction) {
  const Format format = Format::named(instruction.words.back());
  const auto half = [format](Bits a, Bits b, Bits c, int shift) -> Bits {
    const auto of = [&](Bits pair) { return format.decode(pair >> shift); };
    return format.encode(std::fma(of(a), of(b), of(c))) << shift;
  };
  return OF_BITS(half(a, b, c, 16) | half(a, b, c, 0));
}

Bits permuted(Bits low, Bits high, Bits selector) {
  const Bits bytes = high << 32 | static_cast<std::uint32_t>(low);
  Bits result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

Bits reversed(Bits value) {
  Bits result = 0;
  for (int i = 0; i < 32; ++i) result |= (value >> i & 1) << (31 - i);
  return result;
}

Bits low_bits(Bits count) { return (Bits{1} << (count & 0xff)) - 1; }

Action bit_action(const Instruction& instruction, IntegerType type) {
  const std::string& name = instruction.words[0];
  const auto word = [](Bits value) { return static_cast<std::uint32_t>(value); };
  if (name == "and") return OF_BITS(a & b);
  if (name == "or") return OF_BITS(a | b);
  if (name == "xor") return OF_BITS(a ^ b);
  if (name == "not") return OF_BITS(~a);
  if (name == "shl") return OF_BITS(word(b) < 64 ? a << word(b) : 0);
  if (name == "shr" && !type.is_signed) return OF_BITS(word(b) < 64 ? type(a) >> word(b) : 0);
  if (name == "shr") return OF_BITS(static_cast<std::int64_t>(type(a)) >> std::min(word(b), 63U));
  if (name == "bfi") return OF_BITS((b & ~(low_bits(d) << word(c))) | (a & low_bits(d)) << word(c));
  if (name == "prmt") return OF_BITS(permuted(a, b, c));
  if (name == "bfe" && !type.is_signed) return OF_BITS(a >> b & low_bits(static_cast<int>(c)));
  if (type.bits != 32) return {};
  if (name == "popc") return OF_BITS(std::popcount(word(a)));
  if (name == "clz") return OF_BITS(std::countl_zero(word(a)));
  if (name == "brev") return OF_BITS(reversed(a));
  if (instruction.has("shiftamt")) return OF_BITS(word(a) == 0 ? -1 : std::countl_zero(word(a)));
  return {};
}

Action integer_action(const Instruction& instruction, IntegerType type) {
  const std::string& name = instruction.words[0];
  if (name == "add") return OF_BITS(a + b);
  if (name == "sub") return OF_BITS(a - b);
  if (name == "neg") return OF_BITS(-a);
  if (name == "min") return OF_BITS(type.compare(a, b) < 0 ? a : b);
  if (name == "max") return OF_BITS(type.compare(a, b) > 0 ? a : b);
  const int dropped = instruction.has("hi") ? type.bits : 0;
  if (name == "mul" && dropped < 64) return OF_BITS(type(a) * type(b) >> dropped);
  if (name == "mad" && dropped < 64) return OF_BITS((type(a) * type(b) >> dropped) + c);
  if (name == "mul" && !type.is_signed) return OF_BITS(static_cast<__uint128_t>(a) * b >> 64);
  const auto whole = [type](Bits value) { return static_cast<std::int64_t>(type(value)); };
  const bool can_divide = type.is_signed || type.bits < 64;
  if (name == "div" && can_divide) return OF_BITS(whole(b) == 0 ? -1 : whole(a) / whole(b));
  if (name == "rem" && can_divide) return OF_BITS(whole(b) == 0 ? -1 : whole(a) % whole(b));
  return bit_action(instruction, type);
}

Action comparison(const Instruction& instruction) {
  // Which of less, equal, greater and unordered make it true.
  static const std::map<std::string, int> outcomes_of{{"lt", 1}, {"eq", 2}, {"le", 3}, {"gt", 4},
                                                      {"ne", 5}, {"ge", 6}, {"nu", 7}, {"na", 8}};
  const std::string& test = instruction.words[1];
  const int outcomes = outcomes_of.at(test.substr(0, 2)) | (test.ends_with('u') ? 8 : 0);
  const auto holds = [outcomes](std::partial_ordering order) {
    return outcomes >> (order < 0 ? 0 : order == 0 ? 1 : order > 0 ? 2 : 3) & 1;
  };
  if (instruction.has("f32")) return OF_BITS(holds(as_float(a) <=> as_float(b)));
  const IntegerType type(instruction.words.back());
  return OF_BITS(holds(type.compare(a, b)));
}

Action conversion(const Instruction& instruction) {
  const std::string& from = instruction.words.back();
  const std::string& to = instruction.words.end()[-2];
  if (from == "f32" && to == "s32") {
    const bool truncates = instruction.has("rzi");
    return OF_BITS(static_cast<int>(truncates ? as_float(a) : std::nearbyint(as_float(a))));
  }
  if (from == "f32" && to == "s64") return OF_BITS(static_cast<std::int64_t>(as_float(a)));
  if (from == "e4m3x2") {
    const Format narrow = Format::named(from), wide = Format::named(to);
    return OF_BITS(wide.encode(narrow.decode(a >> 8 & 0xff)) << 16 |
                   wide.encode(narrow.decode(a & 0xff)));
  }
  if (from == "f32") {
    const Format format = Format::named(to);
    return OF_BITS(format.encode(as_float(a)) << format.bits() | format.encode(as_float(b)));
  }
  if (from == "f16") {
    const Format format = Format::named(from);
    return OF_BITS(bits_of(format.decode(a)));
  }
  const IntegerType type(from);
  if (to == "f32") return OF_BITS(bits_of(static_cast<float>(static_cast<std::int64_t>(type(a)))));
  const IntegerType result(to);
  return OF_BITS(result(type(a)));
}

// It can also join two halves, or part them.
Action move(const Instruction& instruction) {
  if (instruction.operands[0].registers.size() + instruction.operands[1].registers.size() == 2) {
    return OF_BITS(a);
  }
  const int half = IntegerType(instruction.words.back()).bits / 2;
  if (instruction.operands[1].registers.size() == 2)
    return OF_BITS((a & low_bits(half)) | b << half);
  return plain([to = instruction.operands[0].registers, from = instruction.reg(1), half](
                   Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](int i) {
      warp[to[1]][i] = warp[from][i] >> half;
      warp[to[0]][i] = warp[from][i];
    });
  });
}

}  // namespace

Action arithmetic_action(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  const std::string& type = instruction.words.back();
  if (name == "mov") return move(instruction);
  if (name == "cvta" && instruction.has("shared")) return OF_BITS(a ^ kSharedWindow);
  if (name == "cvta") return OF_BITS(a);
  if (name == "selp") return OF_BITS((c & 1) != 0 ? a : b);
  if (name == "setp") return comparison(instruction);
  if (name == "cvt") return conversion(instruction);
  if (type == "f32") return float_action(instruction);
  if (name == "fma") return paired_fma(instruction);
  const bool is_integer = type == "pred" || (type.size() == 3 && std::isdigit(type[1]) != 0);
  return is_integer ? integer_action(instruction, IntegerType(type)) : Action{};
}

}  // namespace tilewright::emulator
