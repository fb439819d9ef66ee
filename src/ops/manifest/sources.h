#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/manifest/manifest.h"

namespace tilewright::manifest {

// Gives the text at a path from the manifest's folder, or nothing if there is no such file.
using FileReader = std::function<std::optional<std::string>(const std::string& path)>;

struct SourceFile {
  std::string name;  // as an #include spells it
  std::string text;
};

inline constexpr std::size_t kMaxSourceFiles = 256;

// What NVRTC compiles for one of the manifest's kernels: a file of our own that names the dtypes
// and checks the function against the arguments, then the source and all that it includes. `key`
// is "kernel" or "reference". Throws ErrorKind::usage.
std::vector<SourceFile> gather_sources(const Manifest& manifest, const Kernel& kernel,
                                       const std::string& key, const FileReader& read);

}  // namespace tilewright::manifest
