#include "core/paths.h"

#include <pwd.h>
#include <unistd.h>

#include <fmt/core.h>
#include <array>

#include <cstdlib>
#include <fstream>
#include <random>

namespace tilewright {
namespace {

std::filesystem::path home_folder() {
  if (const auto home = environment("HOME")) return *home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr && *found->pw_dir == '/' ? found->pw_dir : "/";
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::filesystem::path xdg_folder(const char* variable, const char* in_home) {
  // The XDG specification has a relative path ignored.
  const std::filesystem::path chosen = environment(variable).value_or("");
  return (chosen.is_absolute() ? chosen : home_folder() / in_home) / "tilewright";
}

std::filesystem::path cache_folder() { return xdg_folder("XDG_CACHE_HOME", ".cache"); }

bool replace_file(const std::filesystem::path& path, std::string_view bytes) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  const std::string draft = fmt::format("{}.{:08x}.part", path.string(), std::random_device{}());
  std::ofstream file(draft, std::ios::binary);
  file << bytes;
  file.close();
  if (file) {
    std::filesystem::rename(draft, path, error);
    if (!error) return true;
  }
  std::filesystem::remove(draft, error);
  return false;
}

}  // namespace tilewright
