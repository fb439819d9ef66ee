#include "store/database.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <thread>

#include "core/error.h"

namespace tilewright {
namespace {

// SQLite's own handler backs off to 100 ms, and would miss the gaps between an import's batches.
constexpr std::chrono::milliseconds kLockPoll{2};

bool is_denial(int cause) { return cause == EACCES || cause == EPERM || cause == EROFS; }

bool is_denied(const std::filesystem::path& path, int mode) {
  return faccessat(AT_FDCWD, path.c_str(), mode, AT_EACCESS) != 0 && is_denial(errno);
}

}  // namespace

void fail_to_open(const std::filesystem::path& path, int cause) {
  const std::string why = "cannot be opened: " + std::generic_category().message(cause);
  if (!is_denial(cause)) throw Error(ErrorKind::storage, "'{}' {}", path.string(), why);
  throw AccessError(path, why +
                              "; give this user access to it and to its folders, or name "
                              "another store with --db or TILEWRIGHT_DB");
}

Statement::Statement(const Database& database, std::string_view sql)
    : database_(&database), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  database.check(sqlite3_prepare_v2(database.handle_.get(), sql.data(),
                                    static_cast<int>(sql.size()), &handle, nullptr));
  handle_.reset(handle);
}

bool Statement::next() {
  const int result = sqlite3_step(handle_.get());
  database_->check(result);
  return result == SQLITE_ROW;
}

void Statement::reset() { sqlite3_reset(handle_.get()); }

std::int64_t Statement::run() {
  while (next()) {
  }
  return sqlite3_changes(database_->handle_.get());
}

std::optional<std::int64_t> Statement::first_integer() {
  const auto value = next() ? std::optional(integer(0)) : std::nullopt;
  reset();
  return value;
}

std::int64_t Statement::integer(int column) const {
  return sqlite3_column_int64(handle_.get(), column);
}

std::string Statement::text(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  return {bytes, bytes + sqlite3_column_bytes(handle_.get(), column)};
}

void Statement::bind(int index, std::int64_t value, Text /*text*/) {
  database_->check(sqlite3_bind_int64(handle_.get(), index, value));
}

void Statement::bind(int index, std::string_view value, Text text) {
  database_->check(
      sqlite3_bind_text64(handle_.get(), index, value.empty() ? "" : value.data(), value.size(),
                          text == Text::copied ? SQLITE_TRANSIENT : SQLITE_STATIC, SQLITE_UTF8));
}

void Statement::bind_null(int index) { database_->check(sqlite3_bind_null(handle_.get(), index)); }

Database::Database(const std::filesystem::path& path, IfAbsent if_absent,
                   std::chrono::milliseconds lock_wait)
    : path_(path), lock_wait_(lock_wait), handle_(nullptr, sqlite3_close_v2) {
  const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX |
                    (if_absent == IfAbsent::create ? SQLITE_OPEN_CREATE : 0);
  sqlite3* handle = nullptr;
  // With a folder in front, names such as ":memory:" and "file:x" are plain files.
  const int result = sqlite3_open_v2(("." / path).c_str(), &handle, flags, nullptr);
  handle_.reset(handle);
  check(result);
  sqlite3_busy_handler(handle, keep_waiting, this);
}

void Database::execute(const std::string& script) const {
  check(sqlite3_exec(handle_.get(), script.c_str(), nullptr, nullptr, nullptr));
}

std::int64_t Database::integer(std::string_view query) const {
  return Statement(*this, query).first_integer().value_or(0);
}

int Database::keep_waiting(void* database, int attempts) {
  auto& self = *static_cast<Database*>(database);
  const auto now = std::chrono::steady_clock::now();
  if (attempts == 0) self.deadline_ = now + self.lock_wait_;
  if (now >= self.deadline_) return 0;
  std::this_thread::sleep_for(kLockPoll);
  return 1;
}

void Database::check(int result) const {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return;
  if (result == SQLITE_BUSY) {
    throw Error(ErrorKind::storage, "'{}' is locked by another process; gave up after {:g} s",
                path_.string(), std::chrono::duration<double>(lock_wait_).count());
  }
  if (result == SQLITE_NOTADB) {
    throw Error(ErrorKind::storage, "'{}' is not a database", path_.string());
  }
  const int cause =
      result == SQLITE_CANTOPEN || result == SQLITE_IOERR ? sqlite3_system_errno(handle_.get()) : 0;
  check_access(result, cause);
  throw Error(ErrorKind::storage, "'{}': {}{}", path_.string(), sqlite3_errmsg(handle_.get()),
              cause == 0 ? "" : fmt::format(" ({})", std::generic_category().message(cause)));
}

void Database::check_access(int result, int cause) const {
  if (result != SQLITE_READONLY && result != SQLITE_CANTOPEN && !is_denial(cause)) return;
  const std::filesystem::path folder = ("." / path_).parent_path();
  if (is_denied(path_, R_OK)) fail_to_open(path_, EACCES);
  std::error_code ignored;
  const std::filesystem::path journal = weakly_canonical(path_, ignored) += "-journal";
  if (!is_denied(path_, W_OK) && !is_denied(folder, W_OK) && !is_denied(journal, W_OK)) return;
  if (sqlite3_extended_errcode(handle_.get()) == SQLITE_READONLY_ROLLBACK ||
      (result != SQLITE_READONLY && exists(journal, ignored))) {
    throw AccessError(path_,
                      "holds a write that was interrupted, and this user has no permission to roll "
                      "it back; run `tilewright gpus --db FILE` once as a user who can write to "
                      "the file and its folder, and do not delete its -journal");
  }
  throw AccessError(path_,
                    "is read-only for this user; allow writing to it and to its folder, or name "
                    "another store with --db or TILEWRIGHT_DB");
}

Transaction::Transaction(const Database& database) : database_(&database) {
  database.execute("BEGIN IMMEDIATE");
}

Transaction::~Transaction() {
  // It fails, harmlessly, after a commit or where SQLite has rolled back by itself.
  sqlite3_exec(database_->handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

void Transaction::commit() { database_->execute("COMMIT"); }

void let_others_in() { std::this_thread::sleep_for(3 * kLockPoll); }

}  // namespace tilewright
