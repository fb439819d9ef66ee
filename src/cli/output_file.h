#pragma once

#include <filesystem>
#include <string_view>

namespace tilewright::cli {

// Afterwards the file holds all of `bytes` or, whatever went wrong, what it held before. It keeps
// its permissions, and a link is followed. A device or a pipe is just written to. Throws
// ErrorKind::storage.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tilewright::cli
