#include "ops/attention/templates.h"

#include <algorithm>
#include <map>

#include "core/field.h"
#include "ops/attention/options.h"

namespace tilewright::attention {
namespace {

constexpr int kLaunchVersion = 5;

struct Declared {
  Launcher launcher;
  // The class, or one for each value of a parameter.
  std::vector<Precision> classes{};
  std::string class_parameter{};
};

struct Templates {
  std::vector<Template> all;
  std::map<std::string, Declared> declared;  // by name
};

// Either "exact", or {"fp8": ["int8", "int8_fp8"]}.
void read_precision(const Field& field, Declared& declared, Space& space) {
  const auto add = [&](const Field& name) {
    return static_cast<int>(
        declared.classes.emplace_back(parse_name<Precision>(name.text(), "precision")));
  };
  std::string rank;
  if (field.json().is_string()) {
    rank = std::to_string(add(field));
  } else {
    const Field by_value = field.members().at(0);
    declared.class_parameter = by_value.name();
    rank = "CASE " + declared.class_parameter;
    for (int value = 0; const Field& name : by_value.elements()) {
      rank += fmt::format(" WHEN {} THEN {}", value++, add(name));
    }
    rank += " END";
  }
  space.require({"the caller allows its class", rank + " <= allowed_precision"});
}

const Templates& templates() {
  static const Templates loaded = [] {
    Templates made;
    const auto read = [&](const Field& root, Template& each) {
      Declared& declared = made.declared[each.name];
      declared.launcher = parse_name<Launcher>(root.at("launcher").text(), "launcher");
      read_precision(root.at("precision"), declared, each.space);
      require_support(root.at("supports"), each.space);
    };
    made.all = BuiltinTemplates{"attention", kLaunchVersion, variant_files(), read}.load();
    return made;
  }();
  return loaded;
}

}  // namespace

void require_support(const Field& supports, Space& space) {
  std::uint32_t supported = 0;
  for (const Field& feature : supports.elements()) {
    const std::uint32_t before = supported;
    for (std::uint32_t bit = 1; const Option& option : all_options()) {
      if (option.feature() == feature.text()) supported |= bit;
      bit <<= 1U;
    }
    if (supported == before) feature.refuse("the name of a feature, once");
  }
  space.require({"it supports every option", fmt::format("(options & ~{}) = 0", supported)});
}

std::vector<Template> attention_templates() { return templates().all; }

Launcher launcher_of(const Config& config) {
  return templates().declared.at(config.template_name).launcher;
}

Precision kept_by(const Config& config) {
  const auto found = templates().declared.find(config.template_name);
  if (found == templates().declared.end()) return Precision::int8_fp8;
  const auto& [launcher, classes, parameter] = found->second;
  const auto value = config.parameters.find(parameter);
  const bool is_listed =
      value != config.parameters.end() && value->second >= 0 && value->second < std::ssize(classes);
  return is_listed ? classes[value->second] : std::ranges::max(classes);
}

}  // namespace tilewright::attention
