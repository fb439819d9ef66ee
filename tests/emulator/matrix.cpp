// The tensor cores. Every product has 16 rows a warp and a depth of 32 bytes.
#include <cstring>
#include <limits>

#include "emulator/formats.h"
#include "emulator/machine.h"

namespace tilewright::emulator {
namespace {

constexpr int kRows = 16, kDepthBytes = 32, kMostColumns = 256;

// Four 8 x 8 matrices of 16 bits. Lane 8m + r names row r of matrix m, and lane 4r + c holds its
// columns 2c and 2c + 1.
Action move_matrices(const Instruction& instruction, bool loads) {
  if (!instruction.has("x4")) return {};
  const Operand& values = instruction.operands[loads ? 0 : 1];
  const Operand& rows = instruction.operands[loads ? 1 : 0];
  return plain(
      [&values, &rows, loads, transposes = instruction.has("trans")](Warp& warp, Lanes) {
        std::array<char*, kWarpSize> starts{};
        for (int lane = 0; lane < kWarpSize; ++lane) {
          const auto address =
              static_cast<std::uint32_t>(warp[rows.registers[0]][lane] + rows.offset);
          starts[lane] = warp.block->shared_at(address, 16, 16);
        }
        for (unsigned matrix = 0; matrix < 4; ++matrix) {
          char* words = reinterpret_cast<char*>(warp[values.registers[matrix]].data());
          for (std::size_t element = 0; element < 64; ++element) {
            const std::size_t row = element / 8, column = element % 8;
            char* stored = transposes ? starts[8 * matrix + column] + 2 * row
                                      : starts[8 * matrix + row] + 2 * column;
            char* held = words + element / 2 * sizeof(Register::value_type) + element % 2 * 2;
            std::memcpy(loads ? held : stored, loads ? stored : held, 2);
          }
        }
      },
      true);
}

// The value of every code of an input type.
const std::vector<float>& values_of(const std::string& type) {
  static std::map<std::string, std::vector<float>> tables;
  std::vector<float>& table = tables[type];
  if (!table.empty()) return table;
  for (std::uint32_t code = 0; code < (type.ends_with("16") ? 65536 : 256); ++code) {
    table.push_back(type == "s8" ? static_cast<std::int8_t>(code)
                                 : Format::named(type).decode(code));
  }
  return table;
}

// Eight columns, which is how many a group of four accumulator registers holds.
using Eight = std::array<float, 8>;

struct Factors {
  std::array<std::array<float, kDepthBytes>, kRows> a;
  std::array<std::array<Eight, kDepthBytes>, kMostColumns / 8> b;

  float& right(unsigned depth, unsigned column) { return b[column / 8][depth][column % 8]; }
};

// `Code` holds one element of a factor.
template <class Code>
class Product {
 public:
  Product(const Instruction& instruction, const std::string& input_type)
      : sums_(instruction.operands[0].registers),
        values_(values_of(input_type).data()),
        is_integer_(input_type == "s8"),
        is_fp8_(input_type == "e4m3") {}

  // Lane 4r + t holds bytes 4t to 4t + 3 of a chunk of 16, of row r or 8 below it.
  void read_left(Factors& factors, Warp& warp, const std::vector<int>& registers) const {
    for_each_held(warp, registers, [&](unsigned index, unsigned row, unsigned depth, float value) {
      factors.a[row + index % 2 * 8][index / 2 * kInChunk + depth] = value;
    });
  }
  void read_right(Factors& factors, Warp& warp, const std::vector<int>& registers) const {
    for_each_held(warp, registers,
                  [&](unsigned index, unsigned column, unsigned depth, float value) {
                    factors.right(index * kInChunk + depth, column) = value;
                  });
  }

  void read_left(Factors& factors, Warp& warp, std::uint64_t descriptor, bool transposed) const {
    for_each_described(
        warp, descriptor, transposed, warp.index % 4 * kRows, kRows,
        [&](unsigned row, unsigned depth, float value) { factors.a[row][depth] = value; });
  }
  void read_right(Factors& factors, Warp& warp, std::uint64_t descriptor, bool transposed) const {
    for_each_described(warp, descriptor, transposed, 0, 2 * sums_.size(),
                       [&](unsigned column, unsigned depth, float value) {
                         factors.right(depth, column) = value;
                       });
  }

  // Adds `addends`, if there are any.
  void multiply(const Factors& factors, Warp& warp, const std::vector<int>* addends) const {
    for (std::size_t pair = 0; pair < sums_.size(); pair += 2) {
      std::array<Eight, 8> rows{};
      // A float holds one product of integers exactly, but not what that is added to.
      std::array<int, std::size_t{2} * kWarpSize> integers{};
      for (unsigned i = 0; addends != nullptr && i < 2 * kWarpSize; ++i) {
        const std::uint64_t bits = warp[(*addends)[pair + i % 2]][i / 2];
        integers[i] = static_cast<int>(bits);
        rows[i / 8][i % 8] = is_integer_ ? 0 : as_float(bits);
      }
      for (unsigned row = 0; row < 8; ++row) {
        const auto& a = factors.a[pair % 4 * 4 + row];
        const auto& b = factors.b[pair / 4];
        rows[row] = is_fp8_ ? truncated_sum(rows[row], a, b) : sum(rows[row], a, b);
      }
      for (unsigned i = 0; i < 2 * kWarpSize; ++i) {
        const float value = rows[i / 8][i % 8];
        warp[sums_[pair + i % 2]][i / 2] =
            is_integer_ ? integers[i] + static_cast<int>(value) : bits_of(value);
      }
    }
  }

 private:
  static constexpr unsigned kInChunk = 16 / sizeof(Code), kDepth = 2 * kInChunk;
  using Left = std::array<float, kDepthBytes>;
  using Right = std::array<Eight, kDepthBytes>;

  template <class Visit>
  void for_each_held(Warp& warp, const std::vector<int>& registers, Visit visit) const {
    constexpr unsigned kInWord = 4 / sizeof(Code);
    for (unsigned index = 0; index < registers.size(); ++index) {
      const Register& words = warp[registers[index]];
      for (unsigned lane = 0; lane < kWarpSize; ++lane) {
        for (unsigned i = 0; i < kInWord; ++i) {
          const auto code = static_cast<Code>(words[lane] >> 32 / kInWord * i);
          visit(index, lane / 4, lane % 4 * kInWord + i, values_[code]);
        }
      }
    }
  }

  // A line is a row of the left factor, or a column of the right one.
  template <class Visit>
  void for_each_described(Warp& warp, std::uint64_t descriptor, bool transposed,
                          unsigned first_line, std::size_t lines, Visit visit) const {
    const auto field = [&](int shift) { return (descriptor >> shift & 0x3fff) * 16; };
    const std::uint64_t start = field(0), leading = field(16), stride = field(32);
    const std::uint64_t swizzle = descriptor >> 62;
    if (swizzle > 1 || (transposed && swizzle == 0)) throw Fault("this layout is not emulated");
    const auto address_of = [&](std::uint64_t line, std::uint64_t depth) {
      if (swizzle == 0)
        return start + line / 8 * stride + line % 8 * 16 + depth / kInChunk * leading;
      return swizzle_128(
          start + (transposed
                       ? line / 64 * leading + line % 64 * 2 + depth / 8 * stride + depth % 8 * 128
                       : line / 8 * stride + line % 8 * 128 + depth * sizeof(Code)));
    };
    Range read{std::numeric_limits<std::uint64_t>::max(), 0};
    for (unsigned chunk = 0; chunk < 2 * lines; ++chunk) {
      const unsigned line = transposed ? chunk / 16 * 8 : chunk / 2;
      const unsigned depth = transposed ? chunk % 16 : chunk % 2 * kInChunk;
      const std::uint64_t address = address_of(first_line + line, depth);
      read = {std::min(read.begin, address), std::max(read.end, address + 16)};
      std::array<Code, kInChunk> codes{};
      std::memcpy(codes.data(), warp.block->shared_at(address, 16, 16), 16);
      for (unsigned i = 0; i < kInChunk; ++i) {
        transposed ? visit(line + i, depth, values_[codes[i]])
                   : visit(line, depth + i, values_[codes[i]]);
      }
    }
    warp.product_reads.open.push_back(read);
  }

  static Eight sum(Eight sums, const Left& a, const Right& b) {
    for (unsigned depth = 0; depth < kDepth; ++depth) {
      for (unsigned i = 0; i < 8; ++i) sums[i] += a[depth] * b[depth][i];
    }
    return sums;
  }

  // On Ada and Hopper, FP8 products and their sum are aligned to the largest, and cut to 14 bits.
  static Eight truncated_sum(const Eight& before, const Left& a, const Right& b) {
    constexpr std::uint32_t kExponent = 0x7f800000, kFourteenBits = 0xfffffc00;
    Eight largest{}, inverse_steps{};
    for (unsigned i = 0; i < 8; ++i) largest[i] = std::max(std::abs(before[i]), 0x1p-100F);
    for (unsigned depth = 0; depth < kDepth; ++depth) {
      for (unsigned i = 0; i < 8; ++i)
        largest[i] = std::max(largest[i], std::abs(a[depth] * b[depth][i]));
    }
    Eight steps{};
    for (unsigned i = 0; i < 8; ++i) {
      inverse_steps[i] = 0x1p13F / as_float(bits_of(largest[i]) & kExponent);
      steps[i] = std::trunc(before[i] * inverse_steps[i]);
    }
    for (unsigned depth = 0; depth < kDepth; ++depth) {
      for (unsigned i = 0; i < 8; ++i)
        steps[i] += std::trunc(a[depth] * b[depth][i] * inverse_steps[i]);
    }
    for (unsigned i = 0; i < 8; ++i)
      steps[i] = as_float(bits_of(steps[i] / inverse_steps[i]) & kFourteenBits);
    return steps;
  }

  const std::vector<int>& sums_;
  const float* values_;
  bool is_integer_, is_fp8_;
};

template <class Code>
Action warp_product(const Instruction& instruction) {
  const Product<Code> product(instruction, instruction.words.end()[-2]);
  return plain(
      [product, &operands = instruction.operands](Warp& warp, Lanes) {
        Factors factors;
        product.read_left(factors, warp, operands[1].registers);
        product.read_right(factors, warp, operands[2].registers);
        product.multiply(factors, warp, &operands[3].registers);
      },
      true);
}

// Each warp does its own rows at once, but counts as reading shared memory until it has waited.
template <class Code>
Action group_product(const Instruction& instruction) {
  const Product<Code> product(instruction, instruction.words.back());
  return plain(
      [product, &instruction](Warp& warp, Lanes) {
        const std::vector<Operand>& operands = instruction.operands;
        const auto value = [&](std::size_t operand) { return warp[instruction.reg(operand)][0]; };
        Factors factors;
        if (operands[1].registers.size() == 4) {
          product.read_left(factors, warp, operands[1].registers);
        } else {
          product.read_left(factors, warp, value(1), operands.size() > 7 && value(6) != 0);
        }
        const bool transposed = operands.size() > 6 && value(operands.size() - 1) != 0;
        product.read_right(factors, warp, value(2), transposed);
        product.multiply(factors, warp, (value(3) & 1) != 0 ? &operands[0].registers : nullptr);
      },
      true);
}

}  // namespace

Action matrix_action(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  if (name == "ldmatrix" || name == "stmatrix")
    return move_matrices(instruction, name == "ldmatrix");
  const bool is_bytes = instruction.has("s8") || instruction.has("e4m3");
  if (name == "mma")
    return (is_bytes ? warp_product<std::uint8_t> : warp_product<std::uint16_t>)(instruction);
  if (name != "wgmma") return {};
  if (instruction.has("mma_async"))
    return (is_bytes ? group_product<std::uint8_t> : group_product<std::uint16_t>)(instruction);
  return plain(
      [&instruction](Warp& warp, Lanes) {
        if (instruction.has("commit_group")) warp.product_reads.commit();
        if (!instruction.has("wait_group")) return;
        auto& groups = warp.product_reads.committed;
        while (groups.size() > warp[instruction.reg(0)][0]) groups.pop_front();
      },
      true);
}

}  // namespace tilewright::emulator
