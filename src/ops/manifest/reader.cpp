// From a manifest's JSON to a Manifest. Each refusal names its key.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/field.h"
#include "core/json_text.h"
#include "core/names.h"
#include "ops/expression.h"
#include "ops/manifest/manifest.h"
#include "ops/tensor_check.h"

namespace tilewright::manifest {
namespace {

using Json = nlohmann::ordered_json;
using Names = std::vector<std::string>;

// Raise it when the host changes how these kernels are launched: that makes their records stale.
constexpr int kLaunchVersion = 1;
constexpr std::size_t kMaxConstants = 32;
constexpr std::size_t kMaxChoices = 16;
constexpr int kUsualAlignment = 16;
constexpr int kMostAlignment = 256;

// A workload or a row has these beside its op's keys.
constexpr std::array<std::string_view, 6> kWorkloadKeys{"op",   "name", "device",
                                                        "seed", "load", "layout"};
constexpr std::array<std::string_view, 3> kGpuFacts{"arch", "sm_count", "shared_limit"};

Json with_lower_case_keys(const Json& json) {
  if (!json.is_structured()) return json;
  Json result(json.type());
  for (const auto& [key, value] : json.items()) {
    if (json.is_array()) {
      result.push_back(with_lower_case_keys(value));
    } else if (!result.emplace(lower_case(key), with_lower_case_keys(value)).second) {
      throw Error(ErrorKind::usage, "'{}' is given twice, in different letter case", key);
    }
  }
  return result;
}

// `where` is empty at the top.
void allow_only(const Field& object, const std::string& where, const Names& keys) {
  for (const Field& member : object.members()) {
    if (std::ranges::count(keys, member.name()) != 0) continue;
    throw Error(ErrorKind::usage, "unknown key '{}{}{}'; {}", where, where.empty() ? "" : ".",
                member.name(), suggest(member.name(), keys));
  }
}

std::vector<Field> elements(const Field& list, std::size_t least, std::size_t most) {
  std::vector<Field> found = list.elements();
  if (found.size() < least || found.size() > most) {
    list.refuse(least == most ? fmt::format("a list of {}", most)
                              : fmt::format("a list of {} to {}", least, most));
  }
  return found;
}

Formula read_formula(const Field& field, const std::string& key, const Names& known) {
  if (field.json().is_string()) return {field.text(), key, known};
  if (!field.json().is_number_integer()) field.refuse("a whole number or a formula");
  return {std::to_string(field.integer()), key, known};
}

std::vector<Formula> read_formulas(const Field& list, const std::string& key, std::size_t most,
                                   const Names& known) {
  std::vector<Formula> formulas;
  for (const Field& each : elements(list, 1, most)) {
    formulas.push_back(read_formula(each, fmt::format("{}[{}]", key, formulas.size()), known));
  }
  return formulas;
}

Names joined(Names names, const Names& more) {
  names.insert(names.end(), more.begin(), more.end());
  return names;
}

// Under any of its usual names.
std::optional<Choice> dtype_choice(const std::string& word) {
  for (const Choice& choice : dtype_key({DType::bf16, DType::fp16, DType::fp32}).choices) {
    if (choice.name == word || std::ranges::count(choice.aliases, word) != 0) return choice;
  }
  if (std::ranges::count(kDTypeNames, word) == 0) return std::nullopt;
  return Choice{word};
}

void read_choices(const Field& list, const std::string& where, Key& key) {
  for (const Field& element : elements(list, 1, kMaxChoices)) {
    const std::string word = lower_case(element.text());
    const std::optional<Choice> dtype = dtype_choice(word);
    const Choice choice = dtype ? *dtype : Choice{checked_name(word, "'" + where + ".choices'")};
    if (std::ranges::count(key.choices, choice.name, &Choice::name) != 0) {
      list.refuse("a list of different words");
    }
    key.choices.push_back(choice);
  }
}

Key read_key(const Field& field, const std::string& section, bool is_size) {
  const std::string where = fmt::format("{}.{}", section, field.name());
  Key key{.name = checked_name(std::string(field.name()), "'" + section + "'"), .is_size = is_size};
  if (std::ranges::count(kWorkloadKeys, key.name) != 0) {
    throw Error(ErrorKind::usage, "'{}': every workload has that key; choose another name", where);
  }
  if (is_size) {
    allow_only(field, where, {"least", "most"});
    key.most = kMaxSize;
  } else if (const std::optional<Field> choices = field.find("choices")) {
    allow_only(field, where, {"choices", "default"});
    read_choices(*choices, where, key);
  } else {
    allow_only(field, where, {"least", "most", "default", "choices"});
  }
  if (const auto least = field.find("least")) {
    key.least = least->integer(is_size ? 1 : INT32_MIN, key.most);
  }
  if (const auto most = field.find("most")) key.most = most->integer(key.least, key.most);
  if (const std::optional<Field> fallback = field.find("default")) {
    try {
      key.fallback = Keys({key}).parse("", {{key.name, fallback->key_value()}}).at(key.name);
    } catch (const Error& error) {
      throw Error(ErrorKind::usage, "'{}.default': {}", where, error.what());
    }
  }
  return key;
}

class Reader {
 public:
  Reader(const Field& root, std::string origin) : root_(root), origin_(std::move(origin)) {}

  Manifest read() {
    allow_only(root_, "",
               {"op", "description", "sizes", "constants", "arguments", "parameters", "derived",
                "constraints", "preferences", "kernel", "reference", "operations", "defaults",
                "workloads"});
    manifest_.op = checked_name(lower_case(root_.at("op").text()), "'op'");
    read_keys("sizes", kMaxSizes);
    read_keys("constants", kMaxConstants);
    name_the_problem();
    read_arguments();
    read_space();
    read_kernels();
    if (const auto operations = root_.find("operations")) {
      manifest_.operations = read_formula(*operations, "operations", of_problem_);
    }
    take_fingerprint();
    return std::move(manifest_);
  }

 private:
  void read_keys(const std::string& section, std::size_t most) {
    const std::optional<Field> keys = root_.find(section);
    if (!keys) return;
    if (keys->members().size() > most) keys->refuse(fmt::format("at most {} keys", most));
    for (const Field& field : keys->members()) {
      const Key& key = manifest_.keys.emplace_back(read_key(field, section, section == "sizes"));
      claim(key.name, section);
      if (key.is_size) manifest_.sizes.push_back(key.name);
    }
  }

  void name_the_problem() {
    for (const auto& [name, value] : manifest_.constants({})) {
      const auto key = std::ranges::find(manifest_.keys, name, &Key::name);
      if (key == manifest_.keys.end() || key->is_size) claim(name, "constants");
      constants_.push_back(name);
    }
    of_problem_ = joined(manifest_.sizes, constants_);
  }

  // Sizes, constants, parameters and derived values share one set of names.
  void claim(const std::string& name, const std::string& section) {
    if (std::ranges::count(claimed_, name) != 0) {
      throw Error(ErrorKind::usage, "'{}.{}': that name is already taken", section, name);
    }
    if (!Space::can_name(name)) {
      throw Error(ErrorKind::usage, "'{}.{}': that is a word of SQL; choose another name", section,
                  name);
    }
    claimed_.push_back(name);
  }

  void read_arguments() {
    const Field list = root_.at("arguments");
    Names names;
    for (const Field& element : elements(list, 1, kMaxArguments)) {
      const std::string name = checked_name(lower_case(element.at("name").text()), "'arguments'");
      if (std::ranges::count(names, name) != 0) {
        throw Error(ErrorKind::usage, "'arguments' has '{}' twice", name);
      }
      names.push_back(name);
      // As a member of its name, so that errors say which argument they mean.
      const Json named{{"arguments", {{name, element.json()}}}};
      const Field root(named);
      const Field arguments = root.at("arguments");
      const Field argument = arguments.at(name);
      if (argument.find("shape")) {
        read_tensor(argument);
      } else {
        argument.find("stride") ? read_stride(argument) : read_scalar(argument);
      }
    }
    check_tensors();
  }

  void read_tensor(const Field& field) {
    const std::string where = fmt::format("arguments.{}", field.name());
    allow_only(field, where, {"name", "dtype", "shape", "role", "range", "alignment"});
    Tensor tensor{std::string(field.name()), lower_case(field.at("dtype").text())};
    if (manifest_.dtype_key(tensor.dtype) == nullptr) {
      const std::optional<Choice> dtype = dtype_choice(tensor.dtype);
      if (!dtype) {
        field.at("dtype").refuse(fmt::format("one of {}, or a constant with those for choices",
                                             fmt::join(kDTypeNames, ", ")));
      }
      tensor.dtype = dtype->name;
    }
    constexpr int kMostAxes = 4;
    tensor.shape = read_formulas(field.at("shape"), where + ".shape", kMostAxes, of_problem_);
    if (const auto role = field.find("role")) {
      tensor.role = parse_name<Role>(role->text(), "'" + where + ".role'");
    }
    tensor.alignment = kUsualAlignment;
    if (const auto alignment = field.find("alignment")) {
      tensor.alignment = static_cast<int>(alignment->integer(1, kMostAlignment));
      if (kMostAlignment % tensor.alignment != 0) alignment->refuse("a power of two");
    }
    if (const auto range = field.find("range")) {
      for (const Field& bound : elements(*range, 2, 2)) {
        tensor.range.push_back(bound.json().is_number()
                                   ? Tensor::Bound(finite(bound))
                                   : read_formula(bound, where + ".range", of_problem_));
      }
    }
    check_values(tensor, where);
    manifest_.arguments.push_back({true, manifest_.tensors.size()});
    manifest_.tensors.push_back(std::move(tensor));
  }

  void check_values(const Tensor& tensor, const std::string& where) const {
    const Key* key = manifest_.dtype_key(tensor.dtype);
    const auto can_be = [&](const std::string& dtype) {
      return key == nullptr ? tensor.dtype == dtype
                            : std::ranges::count(key->choices, dtype, &Choice::name) != 0;
    };
    if (tensor.role != Role::input && can_be("bool")) {
      throw Error(ErrorKind::usage, "'{}' is written, so it cannot be bool; use int32", where);
    }
    if (tensor.role == Role::output && !tensor.range.empty()) {
      throw Error(ErrorKind::usage, "'{}.range': only an input or an inout has values", where);
    }
    if (tensor.role != Role::output && tensor.range.empty() &&
        (can_be("int32") || can_be("int64"))) {
      throw Error(ErrorKind::usage, "'{}.range' is missing: integers need [least, beyond]", where);
    }
  }

  void read_stride(const Field& field) {
    allow_only(field, fmt::format("arguments.{}", field.name()), {"name", "dtype", "stride"});
    if (lower_case(field.at("dtype").text()) != "int64")
      field.at("dtype").refuse("int64 for a stride");
    const Field stride = field.at("stride");
    const auto parts = elements(stride, 2, 2);
    const auto tensor =
        std::ranges::find(manifest_.tensors, lower_case(parts[0].text()), &Tensor::name);
    if (tensor == manifest_.tensors.end() || tensor->role == Role::output) {
      parts[0].refuse("the name of an earlier input or inout");
    }
    const auto axis = static_cast<std::size_t>(parts[1].integer(0, std::ssize(tensor->shape) - 1));
    tensor->strided.set(axis);
    const auto slot = static_cast<std::size_t>(tensor - manifest_.tensors.begin());
    manifest_.arguments.push_back({false, manifest_.scalars.size()});
    manifest_.scalars.push_back(
        {.name = std::string(field.name()), .dtype = DType::int64, .stride_of = Axis{slot, axis}});
  }

  void read_scalar(const Field& field) {
    const std::string where = fmt::format("arguments.{}", field.name());
    const std::optional<Field> value = field.find("value");
    const std::optional<Field> example = field.find("example");
    if (value.has_value() == example.has_value()) {
      allow_only(field, where,
                 {"name", "dtype", "shape", "value", "stride", "example", "role", "range"});
      throw Error(ErrorKind::usage, "'{}' needs one of 'shape', 'value', 'stride' and 'example'",
                  where);
    }
    allow_only(field, where, {"name", "dtype", "value", "example"});
    const std::optional<Choice> dtype = dtype_choice(lower_case(field.at("dtype").text()));
    if (!dtype || dtype_bytes(parse_dtype(dtype->name)) < 4) {
      field.at("dtype").refuse("fp32, int32 or int64 for a scalar");
    }
    Scalar scalar{std::string(field.name()), parse_dtype(dtype->name)};
    if (value) {
      scalar.value = read_formula(*value, where + ".value", of_problem_);
    } else {
      scalar.slot = passed_scalars_++;
      scalar.example = scalar.dtype == DType::fp32
                           ? finite(*example)
                           : static_cast<double>(example->integer(INT32_MIN, INT32_MAX));
    }
    manifest_.arguments.push_back({false, manifest_.scalars.size()});
    manifest_.scalars.push_back(std::move(scalar));
  }

  void check_tensors() const {
    const std::vector<Tensor>& tensors = manifest_.tensors;
    constexpr std::size_t kMostTensors = 12, kMostScalars = 8;
    if (tensors.size() > kMostTensors || passed_scalars_ > kMostScalars) {
      throw Error(ErrorKind::usage, "'arguments' may have {} tensors, and {} with an 'example'",
                  kMostTensors, kMostScalars);
    }
    if (std::ranges::count(tensors, Role::input, &Tensor::role) == std::ssize(tensors)) {
      throw Error(ErrorKind::usage, "'arguments' needs a tensor whose 'role' is output or inout");
    }
    for (const std::string& size : manifest_.sizes) {
      const auto shows_size = [&](const Tensor& tensor) {
        return std::ranges::any_of(tensor.shape,
                                   [&](const Formula& each) { return each.is_just(size); });
      };
      if (std::ranges::any_of(tensors, shows_size)) continue;
      throw Error(ErrorKind::usage,
                  "'sizes.{}' must stand alone in some tensor's shape, where a call reads it",
                  size);
    }
  }

  void read_space() {
    Space& space = manifest_.space = Space::read(root_, origin_);
    Parameters fixed = manifest_.constants({});
    of_config_ = constants_;
    for (const std::string_view fact : kGpuFacts) {
      fixed.emplace(fact, 1);
      of_config_.emplace_back(fact);
    }
    for (const Space::Axis& axis : space.axes()) {
      claim(of_config_.emplace_back(axis.name), "parameters");
    }
    for (const Space::Expression& each : space.derived()) {
      claim(of_config_.emplace_back(each.name), "derived");
    }
    Parameters sizes;
    for (const std::string& size : manifest_.sizes) sizes.emplace(size, 1);
    space.check(fixed, sizes);

    const Names known = joined(manifest_.sizes, of_config_);
    for (const Space::Expression& each : space.constraints()) {
      const Names tokens = tokens_of(each.sql);
      if (std::ranges::find_first_of(tokens, manifest_.sizes) == tokens.end()) continue;
      manifest_.size_constraints.emplace_back(each.sql, "constraints." + each.name, known);
    }
  }

  void read_kernels() {
    const Field kernel = root_.at("kernel");
    allow_only(kernel, "kernel", {"source", "function", "grid", "block", "shared_bytes"});
    manifest_.kernel = read_kernel(kernel, of_config_);
    require_launchable(manifest_.kernel);

    const Field reference = root_.at("reference");
    allow_only(reference, "reference",
               {"source", "function", "grid", "block", "shared_bytes", "rtol", "atol"});
    manifest_.reference = read_kernel(reference, constants_);
    for (const auto& [key, tolerance] :
         {std::pair{"rtol", &manifest_.rtol}, {"atol", &manifest_.atol}}) {
      *tolerance = finite(reference.at(key));
      if (*tolerance < 0) reference.at(key).refuse("0 or more");
    }
  }

  // Only the grid may use sizes: the rest is fixed when a kernel is loaded.
  [[nodiscard]] Kernel read_kernel(const Field& field, const Names& fixed) const {
    const std::string where(field.name());
    Kernel kernel{field.at("source").text(), field.at("function").text()};
    if (kernel.source.empty() ||
        kernel.source.find_first_of(std::string_view("\"\\\r\n\0", 5)) != std::string::npos) {
      field.at("source").refuse("a path with forward slashes and no quotes");
    }
    if (!is_identifier(kernel.function)) {
      field.at("function").refuse("the name of an extern \"C\" __global__ function");
    }
    kernel.grid =
        read_formulas(field.at("grid"), where + ".grid", 3, joined(manifest_.sizes, fixed));
    kernel.block = read_formulas(field.at("block"), where + ".block", 3, fixed);
    if (const auto bytes = field.find("shared_bytes")) {
      kernel.shared_bytes = read_formula(*bytes, where + ".shared_bytes", fixed);
    }
    return kernel;
  }

  // What no GPU would launch is no candidate.
  void require_launchable(const Kernel& kernel) {
    constexpr std::array kMostThreads{1024, 1024, 64};
    Names threads;
    for (const Formula& each : kernel.block) {
      const int most = kMostThreads.at(threads.size());
      threads.push_back("(" + each.text() + ")");
      manifest_.space.require({"", fmt::format("({} BETWEEN 1 AND {})", threads.back(), most)});
    }
    manifest_.space.require({"", fmt::format("({} <= 1024)", fmt::join(threads, " * "))});
    if (kernel.shared_bytes) {
      manifest_.space.require(
          {"", fmt::format("(({}) BETWEEN 0 AND shared_limit)", kernel.shared_bytes->text())});
    }
  }

  void take_fingerprint() {
    nlohmann::json sorted{{"launch_version", kLaunchVersion}};
    for (const char* key : {"sizes", "constants", "arguments", "derived", "kernel", "reference"}) {
      if (const std::optional<Field> field = root_.find(key)) sorted[key] = field->json();
    }
    manifest_.fingerprint = sorted.dump();
  }

  static double finite(const Field& field) {
    if (!std::isfinite(field.number())) field.refuse("a finite number");
    return field.number();
  }

  Field root_;
  std::string origin_;
  Manifest manifest_;
  Names claimed_{kGpuFacts.begin(), kGpuFacts.end()};
  // What formulas may use.
  Names constants_;
  Names of_problem_;  // the sizes and the constants
  Names of_config_;   // all but the sizes
  std::size_t passed_scalars_ = 0;
};

}  // namespace

bool is_manifest(const Json& document) {
  if (!document.is_object()) return false;
  for (const auto& [key, value] : document.items()) {
    const std::string name = lower_case(key);
    if (name == "kernel" || name == "parameters" || name == "arguments") return true;
  }
  return false;
}

Manifest read_manifest(const Json& document, const std::string& origin) {
  const Json lower = with_lower_case_keys(document);
  return Reader(Field(lower), origin).read();
}

}  // namespace tilewright::manifest
