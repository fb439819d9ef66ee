#include "formats/suite.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "core/embedded.h"
#include "core/field.h"
#include "core/json_text.h"
#include "formats/input_file.h"
#include "ops/added_ops.h"
#include "ops/manifest/loading.h"
#include "ops/manifest/manifest_op.h"
#include "ops/registry.h"

namespace tilewright {

EmbeddedFiles suite_files();

namespace {

constexpr std::size_t kMaxNameBytes = 200;
constexpr std::size_t kWorkloadDepth = 2;  // the document, "workloads", a workload

std::string name_of_file(const EmbeddedFile& file) {
  return std::filesystem::path(file.path).stem();
}

std::optional<std::string> take(Values& typed, const std::string& key) {
  const auto entry = typed.extract(key);
  return entry ? std::optional(to_string(entry.mapped())) : std::nullopt;
}

std::int64_t parse_seed(std::string_view text) {
  std::int64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc{} || end != text.data() + text.size() || seed < 0) {
    throw Error(ErrorKind::usage, "seed must be a whole number of 0 or more, not '{}'", text);
  }
  return seed;
}

// Where the files that a workload names are sought. A workload from elsewhere may name none.
using Folder = std::optional<std::string>;

// The name stays empty if none is given.
Workload parse_workload(const Op& op, Values typed, const Folder& folder) {
  if (folder) op.read_files(typed, *folder);
  Workload workload;
  workload.name = take(typed, "name").value_or("");
  if (workload.name.size() > kMaxNameBytes) {
    throw Error(ErrorKind::usage, "a name may have at most {} bytes", kMaxNameBytes);
  }
  Conditions& conditions = workload.conditions;
  if (const auto text = take(typed, "layout"))
    conditions.layout = parse_name<Layout>(*text, "layout");
  if (const auto text = take(typed, "load")) conditions.load = parse_name<Load>(*text, "load");
  if (const auto text = take(typed, "seed")) conditions.seed = parse_seed(*text);
  workload.problem = op.parse(typed);
  return workload;
}

Workload named(const Workload& workload) {
  return workload.name.empty() ? workload_of(workload.problem, workload.conditions) : workload;
}

Values values_of(const Field& object) {
  Values values;
  for (const Field& member : object.filled_members()) {
    if (!values.emplace(lower_case(member.name()), member.key_value()).second) {
      throw Error(ErrorKind::usage, "'{}' is given twice, in different letter case", member.name());
    }
  }
  return values;
}

Workload read_workload(const nlohmann::ordered_json& json, Values defaults, const Folder& folder) {
  Values typed = values_of(Field(json));
  std::optional<std::string> op_name = take(defaults, "op");
  if (auto own = take(typed, "op")) op_name = std::move(own);
  if (!op_name) throw Error(ErrorKind::usage, "'op' is missing, here and in 'defaults'");
  const Op& op = find_op(*op_name);
  // A workload overrides a default under any of the key's names.
  for (const Key& key : op.keys().all()) {
    const auto spells_key = [&](const auto& entry) {
      return entry.first == key.name || std::ranges::count(key.aliases, entry.first) != 0;
    };
    if (std::ranges::any_of(typed, spells_key)) std::erase_if(defaults, spells_key);
  }
  typed.merge(defaults);
  return named(parse_workload(op, std::move(typed), folder));
}

// The document with its own keys in lower case. `text` is what it was parsed from.
nlohmann::ordered_json with_known_keys(const nlohmann::ordered_json& document,
                                       std::string_view text) {
  const std::vector<std::string> known{"description", "defaults", "workloads"};
  nlohmann::ordered_json result = nlohmann::ordered_json::object();
  const Field root(document);
  for (const Field& member : root.members()) {
    const std::string name = lower_case(member.name());
    const bool is_known = std::ranges::count(known, name) != 0;
    if (is_known && result.emplace(name, nlohmann::ordered_json(member.json())).second) continue;
    const std::string why =
        is_known
            ? fmt::format("'{}' is given twice, in different letter case", member.name())
            : fmt::format("unknown key '{}'; {}", member.name(), suggest(member.name(), known));
    const std::string quoted = fmt::format("\"{}\"", member.name());
    const std::size_t at = text.find(quoted);
    if (at == text.npos || at != text.rfind(quoted)) throw Error(ErrorKind::usage, "{}", why);
    throw JsonError(1 + std::ranges::count(text.substr(0, at), '\n'), why);
  }
  return result;
}

void check_outline(const Field& document) {
  if (const auto description = document.find("description")) std::ignore = description->text();
  const Field workloads = document.at("workloads");
  if (workloads.elements().empty()) workloads.refuse("a list of one workload or more");
  for (const Field& workload : workloads.elements()) std::ignore = workload.members();
}

// `lines` has the line on which each workload opens.
Suite read_suite(const Field& document, const std::vector<std::size_t>& lines,
                 const std::string& origin, const Folder& folder) {
  check_outline(document);
  const std::optional<Field> given_defaults = document.find("defaults");
  const Values defaults = given_defaults ? values_of(*given_defaults) : Values{};

  Suite suite;
  std::map<std::string, std::size_t> line_of_name;
  auto line = lines.begin();
  for (const nlohmann::ordered_json& json : document.at("workloads").json()) {
    try {
      Workload workload = read_workload(json, defaults, folder);
      if (const auto [first, is_new] = line_of_name.emplace(workload.name, *line); !is_new) {
        throw Error(ErrorKind::usage, "'{}' is already on line {}", workload.name, first->second);
      }
      suite.workloads.push_back(std::move(workload));
    } catch (const Error& error) {
      suite.errors.push_back(fmt::format("{}:{}: {}", origin, *line, error.what()));
    }
    ++line;
  }
  return suite;
}

// Every workload of a shipped suite has a name, so reading them does not come back here.
const std::vector<Workload>& shipped_workloads() {
  static const std::vector<Workload> workloads = [] {
    std::vector<Workload> all;
    for (const std::string& name : shipped_suite_names()) {
      std::ranges::move(load_suite(name).workloads, std::back_inserter(all));
    }
    return all;
  }();
  return workloads;
}

Values parse_assignments(std::span<const std::string> words) {
  Values typed;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    if (equals == 0 || equals == word.npos) {
      throw Error(ErrorKind::usage, "'{}' is not of the form key=value", word);
    }
    const std::string key = lower_case(word.substr(0, equals));
    if (!typed.emplace(key, word.substr(equals + 1)).second) {
      throw Error(ErrorKind::usage, "the key '{}' is given twice", key);
    }
  }
  return typed;
}

bool is_shipped(const std::string& word) {
  return std::ranges::count(shipped_suite_names(), lower_case(word)) != 0;
}

bool is_op(const std::string& word) {
  return std::ranges::count(op_names(), lower_case(word)) != 0;
}

// A folder that is named after an op, as its manifest's often is, does not hide the op.
bool is_suite(const std::string& word) {
  std::error_code ignored;
  return is_shipped(word) || (std::filesystem::exists(word, ignored) &&
                              !(std::filesystem::is_directory(word, ignored) && is_op(word)));
}

std::string read_text(const std::string& path) {
  return InputFile(path).read_up_to(kMaxSuiteBytes);
}

// Null if the file is no manifest. From now on the op's name means this file.
const Op* add_if_manifest(const std::string& path, const std::string& text) {
  try {
    if (text.size() > kMaxSuiteBytes || !manifest::is_manifest(parse_json(text))) return nullptr;
  } catch (const JsonError& error) {
    throw Error(ErrorKind::usage, "{}:{}: {}", path, error.line(), error.what());
  }
  std::unique_ptr<const Op> op = manifest::read_op(path, text);
  const Op* present = added_op(op->name());
  if (present == nullptr) return &add_op(std::move(op));
  if (manifest::definition_of(*present) == manifest::definition_of(*op)) return present;
  throw Error(ErrorKind::usage, "{}: another op named '{}' is in use", path, op->name());
}

// A manifest's "defaults" and "workloads" are a suite of its own op.
Suite suite_of(const Op& op, const std::string& origin) {
  nlohmann::ordered_json suite{{"defaults", nlohmann::ordered_json::object()}};
  const nlohmann::ordered_json document = parse_json(manifest::ManifestOp::of(op)->contents().json);
  for (const auto& [key, value] : document.items()) {
    const std::string name = lower_case(key);
    if (name == "defaults" || name == "workloads") suite[name] = value;
  }
  try {
    const Field root(suite);
    if (!root.find("workloads")) {
      throw Error(ErrorKind::usage, "it has no 'workloads', so give its keys as key=value");
    }
    check_outline(root);
    Values defaults = values_of(root.at("defaults"));
    defaults["op"] = op.name();
    Suite result;
    for (std::size_t index = 0; const nlohmann::ordered_json& json : suite["workloads"]) {
      try {
        result.workloads.push_back(read_workload(json, defaults, {}));
      } catch (const Error& error) {
        result.errors.push_back(
            fmt::format("{}: 'workloads[{}]': {}", origin, index, error.what()));
      }
      ++index;
    }
    return result;
  } catch (const Error& error) {
    throw Error(ErrorKind::usage, "{}: {}", origin, error.what());
  }
}

}  // namespace

Suite parse_suite(std::string_view json, const std::string& origin, const Folder& folder) {
  try {
    if (json.size() > kMaxSuiteBytes) {
      throw Error(ErrorKind::usage, "a suite may have at most {} bytes", kMaxSuiteBytes);
    }
    std::vector<std::size_t> lines;
    const nlohmann::ordered_json document =
        parse_json(json, [&](std::size_t depth, std::size_t line) {
          if (depth == kWorkloadDepth) lines.push_back(line);
        });
    const nlohmann::ordered_json outline = with_known_keys(document, json);
    return read_suite(Field(outline), lines, origin, folder);
  } catch (const JsonError& error) {
    throw Error(ErrorKind::usage, "{}:{}: {}", origin, error.line(), error.what());
  } catch (const Error& error) {
    throw Error(ErrorKind::usage, "{}: {}", origin, error.what());
  }
}

Suite load_suite(const std::string& name_or_path) {
  for (const EmbeddedFile& file : suite_files()) {
    if (name_of_file(file) == lower_case(name_or_path)) return parse_suite(file.text, name_or_path);
  }
  if (!is_suite(name_or_path) && name_or_path.find_first_of("./") == name_or_path.npos) {
    if (is_op(name_or_path) && !is_built_in(lower_case(name_or_path))) {
      const Op& op = find_op(name_or_path);
      if (manifest::ManifestOp::of(op) != nullptr) return suite_of(op, op.name());
    }
    std::vector<std::string> names = shipped_suite_names();
    for (const std::string& name : op_names()) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
    throw Error(ErrorKind::usage, "'{}' is no suite or file; {}", name_or_path,
                suggest(name_or_path, names));
  }
  const std::string text = read_text(name_or_path);
  const Op* op = add_if_manifest(name_or_path, text);
  return op != nullptr ? suite_of(*op, name_or_path)
                       : parse_suite(text, name_or_path,
                                     std::filesystem::path(name_or_path).parent_path().string());
}

std::vector<std::string> shipped_suite_names() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : suite_files()) names.push_back(name_of_file(file));
  return names;
}

std::string spell_out(const Problem& problem, const Conditions& conditions) {
  std::string words = problem.key();
  const Conditions usual;
  if (conditions.layout != usual.layout)
    words += fmt::format(" layout={}", name_of(conditions.layout));
  if (conditions.load != usual.load) words += fmt::format(" load={}", name_of(conditions.load));
  if (conditions.is_back_to_back) words += " back_to_back";
  return words;
}

Workload workload_of(const Problem& problem, const Conditions& conditions) {
  for (const Workload& shipped : shipped_workloads()) {
    if (shipped.problem == problem && shipped.conditions.layout == conditions.layout &&
        shipped.conditions.load == conditions.load) {
      return {shipped.name, problem, conditions};
    }
  }
  std::string name = spell_out(problem, conditions);
  std::ranges::replace(name, ' ', ',');
  return {name, problem, conditions};
}

Suite suite_from_words(std::span<const std::string> words) {
  if (words.empty())
    throw Error(ErrorKind::usage, "give a suite, or an op and its key=value pairs");
  const std::string& first = words.front();
  if (words.size() == 1 && (is_suite(first) || !is_built_in(lower_case(first)))) {
    return load_suite(first);
  }
  const Op* op = nullptr;
  if (!is_op(first) && first.find_first_of("./") != first.npos) {
    op = add_if_manifest(first, read_text(first));
  }
  if (op == nullptr && is_suite(first) && (!is_op(first) || is_suite(words[1]))) {
    throw Error(ErrorKind::usage, "'{}' is a suite, so '{}' cannot follow it", first, words[1]);
  }
  if (op == nullptr) op = &find_op(first);
  return {{named(parse_workload(*op, parse_assignments(words.subspan(1)), ""))}, {}};
}

}  // namespace tilewright
