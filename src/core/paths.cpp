#include "core/paths.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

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

}  // namespace tilewright
