#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>

#include "core/error.h"

namespace tilewright::service {

// Throws ErrorKind::unavailable, with errno's reason, if a system call's result is negative.
inline int checked(int result, std::string_view attempt) {
  if (result >= 0) return result;
  throw Error(ErrorKind::unavailable, "cannot {}: {}", attempt,
              std::generic_category().message(errno));
}

// Owns an open file or socket.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&&) = delete;
  ~Descriptor() { close(number_); }

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

}  // namespace tilewright::service
