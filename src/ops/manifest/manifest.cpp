#include "ops/manifest/manifest.h"

#include <algorithm>

#include "core/error.h"
#include "ops/tensor_check.h"

namespace tilewright::manifest {
namespace {

// Names alone are asked for before there is a problem, so a missing value is no error.
Value value_of(const Key& key, const Problem& problem) {
  if (const auto given = problem.values.find(key.name); given != problem.values.end()) {
    return given->second;
  }
  return key.fallback.value_or(key.choices.empty() ? Value(key.least) : key.choices.front().name);
}

bool is_dtype(const Choice& choice) { return std::ranges::count(kDTypeNames, choice.name) != 0; }

}  // namespace

const Key* Manifest::dtype_key(std::string_view name) const {
  const auto key = std::ranges::find(keys, name, &Key::name);
  if (key == keys.end() || key->choices.empty()) return nullptr;
  return std::ranges::all_of(key->choices, is_dtype) ? &*key : nullptr;
}

DType Manifest::dtype_of(const Tensor& tensor, const Problem& problem) const {
  const Key* key = dtype_key(tensor.dtype);
  return parse_dtype(key == nullptr ? tensor.dtype : to_string(value_of(*key, problem)));
}

Parameters Manifest::constants(const Problem& problem) const {
  Parameters constants;
  for (const Key& key : keys) {
    if (key.is_size) continue;
    const Value value = value_of(key, problem);
    if (key.choices.empty()) constants[key.name] = std::get<std::int64_t>(value);
    for (const Choice& choice : key.choices) {
      constants[key.name + "_" + choice.name] = value == Value(choice.name) ? 1 : 0;
    }
    if (dtype_key(key.name) != nullptr) {
      constants[key.name + "_bytes"] = dtype_bytes(parse_dtype(to_string(value)));
    }
  }
  return constants;
}

SizeValues Manifest::sizes_of(const Problem& problem) const {
  SizeValues values{};
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    // A problem that was stored under an older manifest may have anything for a size.
    const Value value = value_of(keys[i], problem);
    const auto* number = std::get_if<std::int64_t>(&value);
    values.at(i) = number != nullptr && *number > 0 ? *number : keys[i].least;
  }
  return values;
}

std::pair<double, double> Manifest::range_of(const Tensor& tensor, const Problem& problem) const {
  const auto number = [&](const Tensor::Bound& bound) {
    const auto* formula = std::get_if<Formula>(&bound);
    return formula ? static_cast<double>(evaluate(*formula, problem, INT64_MIN, INT64_MAX))
                   : std::get<double>(bound);
  };
  const std::pair range(number(tensor.range.at(0)), number(tensor.range.at(1)));
  if (range.first <= range.second) return range;
  throw Error(ErrorKind::usage, "'arguments.{}.range' must rise, but is [{}, {}]", tensor.name,
              range.first, range.second);
}

std::int64_t Manifest::evaluate(const Formula& formula, const Problem& problem, std::int64_t least,
                                std::int64_t most) const {
  return formula.bound(constants(problem), sizes).within(least, most, sizes_of(problem));
}

std::vector<std::int64_t> Manifest::trial_strides(std::size_t slot, const Problem& problem) const {
  const Tensor& tensor = tensors.at(slot);
  const std::int64_t unit = std::max(1, tensor.alignment / dtype_bytes(dtype_of(tensor, problem)));
  std::vector<std::int64_t> strides(tensor.shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    // Each tensor has gaps of its own, so that taking another's stride shows.
    const std::int64_t step = axis + 1 == strides.size() ? 1 : unit;
    if (tensor.strided[axis]) stride = (stride / step + 1 + static_cast<std::int64_t>(slot)) * step;
    strides[axis] = stride;
    stride *= evaluate(tensor.shape[axis], problem, 0, kMaxSize);
  }
  return strides;
}

}  // namespace tilewright::manifest
