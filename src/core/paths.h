#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tilewright {

// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

// $variable/tilewright, else ~/in_home/tilewright. It never depends on the working folder.
std::filesystem::path xdg_folder(const char* variable, const char* in_home);

// $XDG_CACHE_HOME/tilewright, else ~/.cache/tilewright. It may not exist.
std::filesystem::path cache_folder();

}  // namespace tilewright
