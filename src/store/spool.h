#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "store/tables.h"

namespace tilewright {

// Entries that wait in a nameless file beside the store, and come back in the order of its indexes.
// In any other order, each short transaction would rewrite most of the indexes' pages.
class Spool {
 public:
  explicit Spool(const std::filesystem::path& store);

  void add(const Entry& entry);
  [[nodiscard]] std::size_t size() const { return places_.size(); }
  [[nodiscard]] std::size_t file_bytes() const { return file_bytes_; }
  [[nodiscard]] std::size_t memory_bytes() const { return memory_bytes_; }

  // After the last add(), and before the first take().
  void sort();
  [[nodiscard]] bool has_more() const { return taken_ < places_.size(); }
  // Writes the next one over `entry`, and returns its size in the file.
  std::size_t take(Entry& entry);

 private:
  struct Place {
    std::string key;
    std::int64_t offset;
    std::size_t size;
  };

  [[noreturn]] void fail() const;

  std::filesystem::path store_;
  std::vector<char> buffer_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::vector<Place> places_;
  std::string bytes_;  // of one entry
  std::size_t file_bytes_ = 0;
  std::size_t memory_bytes_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace tilewright
