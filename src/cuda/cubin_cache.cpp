#include "cuda/cubin_cache.h"

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>
#include <utility>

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
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const fs::path draft = fmt::format("{}.{:08x}.part", path.string(), std::random_device{}());
  std::ofstream file(draft, std::ios::binary);
  file << bytes;
  file.close();
  if (file) {
    fs::rename(draft, path, error);
    if (!error) return;
  }
  fs::remove(draft, error);
  logger().warn("cannot write to {}: this kernel will be compiled again next time",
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

}  // namespace

CubinCache::CubinCache() : CubinCache(cache_folder() / "cubins") {}

CubinCache::CubinCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

std::string CubinCache::key(const KernelSource& source) {
  return source_hash(source) + '-' + installed_nvrtc_version();
}

std::optional<Compiled> CubinCache::find(const KernelSource& source) const {
  fs::path path = folder_ / key(source);
  if (installed_nvrtc_version().empty()) path = file_of_any_nvrtc(folder_, source).value_or(path);
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::optional<Compiled> compiled = decode(bytes.view());
  if (!compiled) logger().warn("the cached kernel {} is damaged and is ignored", path.string());
  return compiled;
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

}  // namespace tilewright::cuda
