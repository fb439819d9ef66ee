#include "ops/template.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/hash.h"
#include "cuda/compiler.h"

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
  constexpr std::string_view kInclude = "\n#include \"";
  std::string_view rest = files.back().text;
  for (std::size_t at = 0; (at = rest.find(kInclude)) != std::string_view::npos;) {
    rest.remove_prefix(at + kInclude.size());
    add_with_includes(rest.substr(0, rest.find('"')), files);
  }
}

}  // namespace

std::vector<EmbeddedFile> with_includes(std::string_view path) {
  std::vector<EmbeddedFile> files;
  add_with_includes(path, files);
  return files;
}

Template builtin_template(const std::string& op, const std::string& name, int launch_version) {
  const std::string space_path = fmt::format("{}_{}.json", op, name);
  Template result{.name = name,
                  .files = with_includes(fmt::format("{}/{}.cuh", op, name)),
                  .hash = {},
                  .space = Space::parse(find_file(space_files(), space_path).text, space_path)};

  std::string content =
      fmt::format("{}\n{}\n", launch_version, fmt::join(cuda::compile_options(), " "));
  for (const auto& [value, expression] : result.space.derived()) {
    content += fmt::format("{} = {}\n", value, expression);
  }
  for (const EmbeddedFile& file : result.files) {
    content += fmt::format("{}\n{}\n", file.path, file.text);
  }
  result.hash = content_hash(content);
  return result;
}

}  // namespace tilewright
