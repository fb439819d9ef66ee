#include "cuda/cubin_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/paths.h"

namespace tilewright::cuda {
namespace {

namespace fs = std::filesystem;

// A file is the hash of its body, then the body: a line of JSON about the compile, and the cubin.
constexpr std::size_t kHashDigits = 32;

std::string encode(const Compiled& compiled) {
  const nlohmann::json about{{"log", compiled.log}, {"milliseconds", compiled.milliseconds}};
  const std::string body =
      about.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n' + compiled.cubin;
  return content_hash(body) + body;
}

std::optional<Compiled> decode(std::string_view bytes) {
  if (bytes.size() < kHashDigits) return std::nullopt;
  const std::string_view body = bytes.substr(kHashDigits);
  if (!bytes.starts_with(content_hash(body))) return std::nullopt;
  const std::size_t line_end = body.find('\n');
  const auto about = nlohmann::json::parse(body.substr(0, line_end));
  return Compiled{std::string(body.substr(line_end + 1)), about.at("log"),
                  about.at("milliseconds")};
}

void publish(const fs::path& path, const std::string& bytes) {
  if (replace_file(path, bytes)) return;
  logger().warn("cannot write to {}: this kernel will be compiled and checked again next time",
                path.parent_path().string());
}

std::string source_hash(const KernelSource& source) {
  return content_hash(fmt::format("{}\n{}\n{}", source.template_hash, source.target, source.text));
}

// The newest NVRTC's file for this source, if any has made one.
std::optional<fs::path> file_of_any_nvrtc(const fs::path& folder, const KernelSource& source) {
  const std::string prefix = source_hash(source) + '-';
  std::optional<fs::path> newest;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path& path = entry.path();
    if (!path.filename().string().starts_with(prefix) || path.extension() == ".part") continue;
    if (!newest || strverscmp(path.c_str(), newest->c_str()) > 0) newest = path;
  }
  return newest;
}

// Many file systems are mounted not to note a read. Where this fails, prune() goes by older times.
void mark_as_used(const fs::path& path) {
  const std::array<timespec, 2> times{{{0, UTIME_NOW}, {0, UTIME_OMIT}}};
  utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
}

std::optional<Compiled> read(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::optional<Compiled> compiled = decode(bytes.view());
  if (compiled) mark_as_used(path);
  if (!compiled) logger().warn("the cached kernel {} is damaged and is ignored", path.string());
  return compiled;
}

struct CachedFile {
  std::pair<std::time_t, long> last_use;
  fs::path path;
  std::uintmax_t bytes;
};

// With the drafts that killed processes have left.
std::vector<CachedFile> cached_files(const fs::path& folder) {
  std::vector<CachedFile> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const bool is_ours =
        name.find_first_not_of("0123456789abcdef") == kHashDigits && name[kHashDigits] == '-';
    struct stat status{};
    if (!is_ours || lstat(entry.path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files.push_back({{status.st_atim.tv_sec, status.st_atim.tv_nsec},
                     entry.path(),
                     static_cast<std::uintmax_t>(status.st_size)});
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw Error(ErrorKind::storage, "cannot list '{}': {}", folder.string(), error.message());
  }
  return files;
}

}  // namespace

CubinCache::CubinCache() : CubinCache(cache_folder() / "cubins") {}

CubinCache::CubinCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

std::string CubinCache::key(const KernelSource& source) {
  return source_hash(source) + '-' + installed_nvrtc_version();
}

std::optional<Compiled> CubinCache::find(const KernelSource& source) const {
  fs::path path = folder_ / key(source);
  if (installed_nvrtc_version().empty()) path = file_of_any_nvrtc(folder_, source).value_or(path);
  return read(path);
}

bool CubinCache::has(const KernelSource& source) const {
  if (installed_nvrtc_version().empty()) return file_of_any_nvrtc(folder_, source).has_value();
  std::error_code ignored;
  return fs::exists(folder_ / key(source), ignored);
}

std::optional<std::string> CubinCache::find_note(const std::string& key) const {
  const std::optional<Compiled> kept = read(folder_ / (key + "-check"));
  return kept ? std::optional(kept->log) : std::nullopt;
}

void CubinCache::keep_note(const std::string& key, const std::string& text) const {
  publish(folder_ / (key + "-check"), encode({.cubin = "", .log = text}));
}

Compiled CubinCache::find_or_compile(const KernelSource& source) const {
  if (std::optional<Compiled> cached = find(source)) return *std::move(cached);
  return compile_and_keep(source);
}

Compiled CubinCache::compile_and_keep(const KernelSource& source) const {
  Compiled compiled = compile(source);
  publish(folder_ / key(source), encode(compiled));
  return compiled;
}

CubinCache::Pruned CubinCache::prune(std::uintmax_t most_bytes, bool is_dry_run) const {
  std::vector<CachedFile> files = cached_files(folder_);
  std::ranges::sort(files, std::greater{}, &CachedFile::last_use);
  Pruned pruned;
  for (std::uintmax_t total = 0; const CachedFile& file : files) {
    if ((total += file.bytes) <= most_bytes) continue;
    std::error_code error;
    if (!is_dry_run) fs::remove(file.path, error);
    if (error) {
      throw Error(ErrorKind::storage, "cannot delete '{}': {}", file.path.string(),
                  error.message());
    }
    ++pruned.files;
    pruned.bytes += file.bytes;
  }
  return pruned;
}

}  // namespace tilewright::cuda
