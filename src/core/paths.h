#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tilewright {

// An empty variable counts as unset.
std::optional<std::string> environment(const char* name);

// $variable/tilewright, else ~/in_home/tilewright. It never depends on the working folder.
std::filesystem::path xdg_folder(const char* variable, const char* in_home);

// $XDG_CACHE_HOME/tilewright, else ~/.cache/tilewright. It may not exist.
std::filesystem::path cache_folder();

// Writes it whole or not at all, in a folder that it makes if need be. False if it cannot.
bool replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tilewright
