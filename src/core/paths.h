#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tilewright {

// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

// $XDG_CACHE_HOME/tilewright, else ~/.cache/tilewright. It may not exist.
std::filesystem::path cache_folder();

}  // namespace tilewright
