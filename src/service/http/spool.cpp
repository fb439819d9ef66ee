#include "service/http/spool.h"

#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/record.h"

namespace tilewright::service {

void Spool::flush() {
  if (!file_.is_open()) {
    const std::filesystem::path path = database_.string() + "-" + new_run_id();
    file_.open(path, std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary);
    check();
    std::filesystem::remove(path);
  }
  file_.write(pending_.data(), std::ssize(pending_));
  check();
  pending_.clear();
}

std::istream& Spool::read() {
  if (!file_.is_open()) {
    short_body_.str(std::move(pending_));
    return short_body_;
  }
  flush();
  file_.seekg(0);
  check();
  return file_;
}

void Spool::check() const {
  if (file_) return;
  throw Error(ErrorKind::storage, "cannot write beside '{}': {}", database_.string(),
              std::generic_category().message(errno));
}

}  // namespace tilewright::service
