#include "ops/template.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "core/error.h"
#include "core/field.h"
#include "core/hash.h"
#include "core/json_text.h"
#include "cuda/compiler.h"
#include "ops/code_hash.h"
#include "ops/expression.h"

namespace tilewright {

EmbeddedFiles kernel_files();
EmbeddedFiles space_files();

namespace {

EmbeddedFile find_file(EmbeddedFiles files, std::string_view path) {
  const auto found = std::ranges::find(files, path, &EmbeddedFile::path);
  if (found == files.end()) throw Error(ErrorKind::compile, "this build lacks the file {}", path);
  return *found;
}

void add_with_includes(std::string_view path, std::vector<EmbeddedFile>& files) {
  if (std::ranges::count(files, path, &EmbeddedFile::path) > 0) return;
  files.push_back(find_file(kernel_files(), path));
  // A search that began with the line break would stop at every line.
  constexpr std::string_view kInclude = "#include \"";
  std::string_view rest = files.back().text;
  for (std::size_t at = 0; (at = rest.find(kInclude)) != std::string_view::npos;) {
    const bool starts_line = at > 0 && rest[at - 1] == '\n';
    rest.remove_prefix(at + kInclude.size());
    if (starts_line) add_with_includes(rest.substr(0, rest.find('"')), files);
  }
}

// A space adds to the one that it extends, and its own entries win.
nlohmann::ordered_json read_space(const std::filesystem::path& path) {
  nlohmann::ordered_json own = parse_json(find_file(space_files(), path.string()).text);
  if (!own.contains("extends")) return own;
  const std::string other = own["extends"].get<std::string>() + ".json";
  nlohmann::ordered_json whole = read_space((path.parent_path() / other).lexically_normal());
  whole.merge_patch(own);
  return whole;
}

}  // namespace

std::vector<EmbeddedFile> with_includes(std::span<const std::string> paths) {
  std::vector<EmbeddedFile> files;
  for (const std::string& path : paths) add_with_includes(path, files);
  return files;
}

std::string hash_of(std::span<const EmbeddedFile> builtin_files) {
  // Templates share most of their files.
  static const auto by_path = [] {
    std::map<std::string_view, std::string> hashes;
    for (const EmbeddedFile& file : kernel_files()) hashes[file.path] = code_hash(file.text);
    return hashes;
  }();
  std::string all;
  for (const EmbeddedFile& file : builtin_files) all += by_path.at(file.path);
  return content_hash(all);
}

std::vector<Template> BuiltinTemplates::load() const {
  std::vector<Template> templates;
  for (const EmbeddedFile& file : space_files()) {
    const std::filesystem::path path = file.path;
    if (path.parent_path() != op) continue;
    const nlohmann::ordered_json json = read_space(path);
    const Field root(json);
    std::vector<std::string> sources = optional_files;
    sources.insert(sources.begin(), root.at("entry").text());
    Template made{path.stem(), with_includes(sources), "", Space::read(root, path), true};

    std::string content = fmt::format("{}\n{}\n{}\n", launch_version,
                                      fmt::join(cuda::compile_options(), " "), hash_of(made.files));
    for (const auto& [name, sql] : made.space.derived()) {
      content += fmt::format("{} = {}\n", name, fmt::join(tokens_of(sql), " "));
    }
    made.hash = content_hash(content);
    if (read_declarations) read_declarations(root, made);
    templates.push_back(std::move(made));
  }
  return templates;
}

}  // namespace tilewright
