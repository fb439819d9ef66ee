#include "cli/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/error.h"
#include "core/record.h"

namespace tilewright::cli {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void check(bool has_worked) {
  if (!has_worked) throw std::system_error(errno, std::generic_category());
}

File open_file(const fs::path& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode), std::fclose);
  check(file != nullptr);
  return file;
}

void write_all(const File& file, std::string_view bytes) {
  check(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
        std::fflush(file.get()) == 0);
}

void replace_through_draft(fs::path path, const fs::file_status& old, std::string_view bytes) {
  // One link at a time, as the last may lead to a file that is not there yet.
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  if (fs::exists(old)) check(access(path.c_str(), W_OK) == 0);
  const fs::path draft = path.parent_path() / (".tilewright-" + new_run_id());
  const File file = open_file(draft, "wx");
  try {
    if (fs::exists(old)) fs::permissions(draft, old.permissions());
    write_all(file, bytes);
    check(fsync(fileno(file.get())) == 0);
    fs::rename(draft, path);
  } catch (const std::system_error&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace

void replace_file(const fs::path& path, std::string_view bytes) try {
  const fs::file_status old = fs::status(path);
  std::error_code ignored;
  if (fs::exists(old) && (!fs::is_regular_file(old) || equivalent(path, "/dev/stdout", ignored))) {
    write_all(open_file(path, "w"), bytes);
  } else {
    replace_through_draft(path, old, bytes);
  }
} catch (const std::system_error& error) {
  throw Error(ErrorKind::storage, "cannot write '{}': {}", path.string(), error.code().message());
}

}  // namespace tilewright::cli
