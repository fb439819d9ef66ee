#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/error.h"

struct sqlite3;
struct sqlite3_stmt;

// Owning handles for SQLite. Failures throw ErrorKind::storage, naming the file.
namespace tilewright {

class Database;

// The file may be sound, but this user lacks a permission. The message names the fix.
class AccessError : public Error {
 public:
  AccessError(const std::filesystem::path& path, std::string_view why)
      : Error(ErrorKind::storage, "'{}' {}", path.string(), why) {}
};

// For a file that could not be opened, or even looked for, with that errno.
[[noreturn]] void fail_to_open(const std::filesystem::path& path, int cause);

class Statement {
 public:
  Statement(const Database& database, std::string_view sql);

  // Starts the statement afresh, with these values for ?1, ?2, ...
  template <class... Values>
  Statement& with(const Values&... values) {
    return bind_all(Text::copied, values...);
  }

  // Whether there is another row. Until it returns false or reset() is called, the file is locked.
  bool next();
  void reset();

  // Runs it to the end, and returns how many rows it changed.
  std::int64_t run();
  // with(values...).run(), without copying the values.
  template <class... Values>
  std::int64_t run_with(const Values&... values) {
    return bind_all(Text::borrowed, values...).run();
  }
  // The first column of the first row, if there is one.
  std::optional<std::int64_t> first_integer();

  [[nodiscard]] std::int64_t integer(int column) const;
  [[nodiscard]] std::string text(int column) const;

 private:
  enum class Text : std::uint8_t { copied, borrowed };

  template <class... Values>
  Statement& bind_all([[maybe_unused]] Text text, const Values&... values) {
    reset();
    [[maybe_unused]] int index = 0;
    (bind(++index, values, text), ...);
    return *this;
  }
  void bind(int index, std::int64_t value, Text text);
  void bind(int index, std::string_view value, Text text);
  template <class Value>
  void bind(int index, const std::optional<Value>& value, Text text) {
    value ? bind(index, *value, text) : bind_null(index);
  }
  void bind_null(int index);

  const Database* database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

class Database {
 public:
  enum class IfAbsent : std::uint8_t { create, fail };

  // A write-protected file opens for reading.
  Database(const std::filesystem::path& path, IfAbsent if_absent,
           std::chrono::milliseconds lock_wait);
  Database(Database&&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  void execute(const std::string& script) const;
  [[nodiscard]] std::int64_t integer(std::string_view query) const;

 private:
  friend class Statement;
  friend class Transaction;

  static int keep_waiting(void* database, int attempts);
  void check(int result) const;
  void check_access(int result, int cause) const;

  std::filesystem::path path_;
  std::chrono::milliseconds lock_wait_;
  std::chrono::steady_clock::time_point deadline_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

// Holds the write lock, and rolls back unless committed.
class Transaction {
 public:
  explicit Transaction(const Database& database);
  Transaction(Transaction&&) = delete;
  ~Transaction();

  void commit();

 private:
  const Database* database_;
};

// Called between the batches of a long write, so that waiting processes get the lock.
void let_others_in();

}  // namespace tilewright
