#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ops/keys.h"
#include "ops/manifest/formula.h"
#include "ops/space.h"

// What a user's manifest says, once it has been checked: see docs/manifests.md.
namespace tilewright::manifest {

// Those that a manifest's tensors and scalars may have.
inline constexpr std::array<std::string_view, 6> kDTypeNames{"bf16",  "fp16",  "fp32",
                                                             "int32", "int64", "bool"};

inline constexpr std::size_t kMaxArguments = 32;

enum class Role : std::uint8_t { input, output, inout };
constexpr std::array<std::string_view, 3> names_of(Role) { return {"input", "output", "inout"}; }

struct Tensor {
  using Bound = std::variant<double, Formula>;

  std::string name;
  std::string dtype;  // a dtype's name, or that of a constant whose choices are dtypes
  std::vector<Formula> shape{};
  Role role = Role::input;
  int alignment = 0;
  std::vector<Bound> range{};       // none or two: where a tuning draws its values
  std::bitset<kMaxRank> strided{};  // the axes whose strides the kernel is given
};

struct Axis {
  std::size_t slot, axis;
};

struct Scalar {
  std::string name;
  DType dtype;
  std::optional<Formula> value{};
  std::optional<Axis> stride_of{};
  std::size_t slot = 0;  // of those that the caller passes
  double example = 0;    // what a tuning passes

  [[nodiscard]] bool is_passed() const { return !value && !stride_of; }
};

// A parameter of the kernel's function.
struct Argument {
  bool is_tensor;
  std::size_t index;  // among the tensors or the scalars
};

struct Kernel {
  std::string source;  // a path from the manifest's folder
  std::string function;
  std::vector<Formula> grid{};
  std::vector<Formula> block{};
  std::optional<Formula> shared_bytes{};
};

struct Manifest {
  std::string op;
  std::vector<Key> keys{};           // the sizes first
  std::vector<std::string> sizes{};  // the names of the keys that are sizes
  std::vector<Tensor> tensors{};
  std::vector<Scalar> scalars{};
  std::vector<Argument> arguments{};
  Space space{};
  // Those of the space's constraints that use a size. Each launch checks them again.
  std::vector<Formula> size_constraints{};
  Kernel kernel{};
  Kernel reference{};
  double rtol = 0;
  double atol = 0;
  std::optional<Formula> operations{};
  // All that bears on a config's time or verdict, spelled one way. Values, constraints and
  // workloads do not, so adding a candidate keeps the records.
  std::string fingerprint{};

  // The key whose choices are dtypes, or null.
  [[nodiscard]] const Key* dtype_key(std::string_view name) const;
  [[nodiscard]] DType dtype_of(const Tensor& tensor, const Problem& problem) const;

  // A number for each constant, with a flag for each of a word's choices.
  [[nodiscard]] Parameters constants(const Problem& problem) const;
  [[nodiscard]] SizeValues sizes_of(const Problem& problem) const;
  // What checks and tunings use: with gaps wherever the kernel claims to take them.
  [[nodiscard]] std::vector<std::int64_t> trial_strides(std::size_t slot,
                                                        const Problem& problem) const;
  // Of a tensor that has one.
  [[nodiscard]] std::pair<double, double> range_of(const Tensor& tensor,
                                                   const Problem& problem) const;
  // The value of a formula that needs no config.
  [[nodiscard]] std::int64_t evaluate(const Formula& formula, const Problem& problem,
                                      std::int64_t least, std::int64_t most) const;
};

// Tells a manifest from a suite.
bool is_manifest(const nlohmann::ordered_json& document);

// Throws ErrorKind::usage, naming the key. Errors of later queries start with `origin`.
Manifest read_manifest(const nlohmann::ordered_json& document, const std::string& origin);

}  // namespace tilewright::manifest
