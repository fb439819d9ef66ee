#include "core/paths.h"

#include <cstdlib>

namespace tilewright {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::filesystem::path cache_folder() {
  const std::filesystem::path home = environment("HOME").value_or(".");
  return std::filesystem::path(environment("XDG_CACHE_HOME").value_or(home / ".cache")) /
         "tilewright";
}

}  // namespace tilewright
