#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "cuda/compiler.h"

namespace tilewright::cuda {

// Cubins as files, published by rename, so processes and threads can share a folder. A damaged
// file is a miss; a folder that cannot be written costs a warning.
class CubinCache {
 public:
  CubinCache();  // in cache_folder()
  explicit CubinCache(std::filesystem::path folder);

  // Equal for sources that give the same cubin.
  [[nodiscard]] static std::string key(const KernelSource& source);

  // A hit keeps the log and the time of the compile that made it. Where there is no NVRTC, a cubin
  // of any version is a hit.
  [[nodiscard]] std::optional<Compiled> find(const KernelSource& source) const;
  // Reads nothing, so it may count a damaged file.
  [[nodiscard]] bool has(const KernelSource& source) const;
  [[nodiscard]] Compiled find_or_compile(const KernelSource& source) const;
  // For a caller that has seen find() miss.
  [[nodiscard]] Compiled compile_and_keep(const KernelSource& source) const;

  // Text that took long to work out, such as what a first-use check found. `key` is a content hash.
  [[nodiscard]] std::optional<std::string> find_note(const std::string& key) const;
  void keep_note(const std::string& key, const std::string& text) const;

  struct Pruned {
    std::int64_t files = 0;
    std::uintmax_t bytes = 0;
  };
  // Deletes the least recently used cubins until the rest fit, or on a dry run only counts them.
  // Other files are left alone. Throws ErrorKind::storage.
  [[nodiscard]] Pruned prune(std::uintmax_t most_bytes, bool is_dry_run) const;

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
};

}  // namespace tilewright::cuda
