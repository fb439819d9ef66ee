#pragma once

#include <cstddef>
#include <filesystem>
#include <mutex>
#include <vector>

#include "core/gpu.h"
#include "core/problem.h"

namespace tilewright::api {

// The problems that were planned without a winner of their own. Thread-safe.
class WantedNotes {
 public:
  // A program whose sizes never repeat must not queue hours of tuning.
  static constexpr std::size_t kMaxInFamily = 32;
  static constexpr std::size_t kMaxInAll = 512;

  struct Note {
    int device;
    Gpu gpu;
    Problem family;
    Problem problem;
    bool is_saved = false;
  };

  // Touches only memory. A repeat, or a note beyond the limits, is dropped.
  void add(Note note);

  [[nodiscard]] std::vector<Note> all() const;

  // Opens the database only if there is something new to write.
  void save(const std::filesystem::path& database);

  void clear();

 private:
  mutable std::mutex mutex_;
  std::vector<Note> notes_;
};

}  // namespace tilewright::api
