#include "ops/manifest/loading.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <system_error>
#include <utility>

#include "core/json_text.h"
#include "core/paths.h"
#include "ops/added_ops.h"
#include "ops/expression.h"
#include "ops/manifest/manifest_op.h"
#include "ops/registry.h"

namespace tilewright::manifest {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

// Empty if it has more than `most` bytes.
std::optional<std::string> read_file(const fs::path& path, std::size_t most) {
  std::ifstream file(path, std::ios::binary);
  std::error_code error(file ? 0 : errno, std::generic_category());
  const std::uintmax_t size = error ? 0 : fs::file_size(path, error);
  if (error) throw Error(ErrorKind::usage, "cannot read '{}': {}", path.string(), error.message());
  if (size > most) return std::nullopt;
  std::string text(size, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  return text;
}

std::unique_ptr<const Op> make_op(const std::string& origin, std::string json,
                                  const FileReader& read) try {
  std::map<std::string, std::string> files;
  const FileReader read_once = [&](const std::string& path) -> std::optional<std::string> {
    if (const auto found = files.find(path); found != files.end()) return found->second;
    std::optional<std::string> text = read(path);
    if (text) files.emplace(path, *text);
    return text;
  };
  auto contents = std::make_shared<Contents>();
  const Manifest& manifest = contents->manifest = read_manifest(parse_json(json), origin);
  if (is_built_in(manifest.op)) {
    throw Error(ErrorKind::usage, "'op': {} is built in; choose another name", manifest.op);
  }
  contents->kernel_files = gather_sources(manifest, manifest.kernel, "kernel", read_once);
  contents->reference_files = gather_sources(manifest, manifest.reference, "reference", read_once);
  nlohmann::json::to_msgpack({{"op", manifest.op}, {"json", json}, {"files", files}},
                             contents->definition);
  contents->json = std::move(json);
  return std::make_unique<ManifestOp>(std::move(contents));
} catch (const JsonError& error) {
  throw Error(ErrorKind::usage, "{}:{}: {}", origin, error.line(), error.what());
} catch (const Error& error) {
  throw Error(ErrorKind::usage, "{}: {}", origin, error.what());
}

std::optional<fs::path> manifest_in(const fs::path& folder, const std::string& name) {
  for (const fs::path& path : {folder / (name + ".json"), folder / name / (name + ".json")}) {
    if (is_file(path)) return path;
  }
  return std::nullopt;
}

}  // namespace

std::unique_ptr<const Op> read_op(const fs::path& manifest) {
  std::optional<std::string> json = read_file(manifest, kMaxManifestBytes);
  if (!json) {
    throw Error(ErrorKind::usage, "{}: a manifest may have at most {} bytes", manifest.string(),
                kMaxManifestBytes);
  }
  return read_op(manifest, *std::move(json));
}

std::unique_ptr<const Op> read_op(const fs::path& manifest, std::string json) {
  // A link on the search path stands for the manifest, whose sources lie beside the real one.
  std::error_code ignored;
  const fs::path folder = fs::weakly_canonical(manifest, ignored).parent_path();
  std::size_t bytes_left = kMaxSourceBytes;
  return make_op(manifest, std::move(json), [&](const std::string& path) {
    if (!is_file(folder / path)) return std::optional<std::string>();
    std::optional<std::string> text = read_file(folder / path, bytes_left);
    if (!text) {
      throw Error(ErrorKind::usage, "with '{}', the sources have more than {} bytes", path,
                  kMaxSourceBytes);
    }
    bytes_left -= text->size();
    return text;
  });
}

std::vector<fs::path> search_path() {
  std::vector<fs::path> folders;
  std::istringstream list(environment("TILEWRIGHT_OPS").value_or(""));
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  folders.push_back(xdg_folder("XDG_CONFIG_HOME", ".config") / "ops");
  return folders;
}

std::unique_ptr<const Op> search_for(const std::string& name) {
  if (!is_identifier(name)) return nullptr;  // and so no path
  for (const fs::path& folder : search_path()) {
    const std::optional<fs::path> path = manifest_in(folder, name);
    if (!path) continue;
    std::unique_ptr<const Op> op = read_op(*path);
    if (op->name() == name) return op;
    throw Error(ErrorKind::usage, "{}: 'op' must be '{}', as the file is named, not '{}'",
                path->string(), name, op->name());
  }
  return nullptr;
}

std::vector<std::string> names_on_search_path() {
  std::vector<std::string> names;
  for (const fs::path& folder : search_path()) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
      const std::string name = entry.path().stem();
      if (is_identifier(name) && manifest_in(folder, name)) names.push_back(name);
    }
  }
  std::ranges::sort(names);
  return names;
}

std::string_view definition_of(const Op& op) {
  const ManifestOp* own = ManifestOp::of(op);
  return own == nullptr ? std::string_view() : own->contents().definition;
}

void define_op(std::string_view definition) {
  const auto parts = nlohmann::json::from_msgpack(definition);
  const std::string name = parts.at("op");
  if (const Op* known = added_op(name); known && definition_of(*known) == definition) return;
  const nlohmann::json& files = parts.at("files");
  add_op(make_op(name, parts.at("json"), [&](const std::string& path) {
    return files.contains(path) ? std::optional(files.at(path).get<std::string>()) : std::nullopt;
  }));
}

}  // namespace tilewright::manifest
