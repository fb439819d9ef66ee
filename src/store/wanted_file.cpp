#include "store/wanted_file.h"

#include <fmt/core.h>
#include <sys/file.h>

#include <cstdio>
#include <fstream>
#include <memory>
#include <sstream>

namespace tilewright {
namespace {

namespace fs = std::filesystem;

// More than the store keeps. It bounds the file where nobody ever opens the store for writing.
constexpr std::uintmax_t kMaxBytes = 1 << 20;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

fs::path file_beside(fs::path database) { return database += "-wanted"; }

// Null if it cannot be opened or locked at once.
File open_locked(const fs::path& path, const char* mode, int lock) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (file && flock(fileno(file.get()), lock | LOCK_NB) != 0 && errno == EWOULDBLOCK) file.reset();
  return file;
}

std::vector<WantedNote> read_notes(const fs::path& path) {
  std::vector<WantedNote> notes;
  std::ifstream file(path);
  // A full disk may have cut a line: the last then has no end, and another has too many fields.
  for (std::string line; std::getline(file, line) && !file.eof();) {
    std::istringstream fields(line);
    WantedNote note;
    std::getline(fields, note.gpu.name, '\t') >> note.gpu.arch >> note.gpu.sm_count >> std::ws;
    if (std::getline(fields, note.problem, '\t') && fields.eof()) notes.push_back(std::move(note));
  }
  return notes;
}

}  // namespace

void append_wanted(const fs::path& database, const WantedNote& note) {
  const fs::path path = file_beside(database);
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const File file = open_locked(path, "ae", LOCK_SH);
  if (!file || fs::file_size(path, ignored) > kMaxBytes) return;
  const Gpu& gpu = note.gpu;
  std::fputs(
      fmt::format("{}\t{}\t{}\t{}\n", gpu.name, gpu.arch, gpu.sm_count, note.problem).c_str(),
      file.get());
}

void drain_wanted(const fs::path& database,
                  const std::function<void(const std::vector<WantedNote>&)>& save) {
  const fs::path path = file_beside(database);
  const File file = open_locked(path, "r+e", LOCK_EX);
  if (!file) return;
  if (const std::vector<WantedNote> notes = read_notes(path); !notes.empty()) save(notes);
  std::error_code ignored;
  fs::resize_file(path, 0, ignored);
}

}  // namespace tilewright
