#pragma once

#include <span>
#include <string_view>

namespace tilewright {

// A file of the repository, built into the program by tilewright_embed() in cmake/embed.cmake.
struct EmbeddedFile {
  std::string_view path;  // relative to the embedded folder
  std::string_view text;  // followed by a NUL
};

using EmbeddedFiles = std::span<const EmbeddedFile>;

}  // namespace tilewright
