#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace tilewright {

enum class ErrorKind : std::uint8_t {
  usage,          // the caller's input is wrong
  unsupported,    // the input is well formed, but no kernel serves it
  unavailable,    // a library, driver or GPU is missing
  compile,        // NVRTC refused a kernel
  device,         // the driver reported a fault
  out_of_memory,  // the problem does not fit the card
  storage,        // a file or the database cannot be read or written
};

// The one exception type. Its message is a line for the user and names the offending value.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  Error(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), kind_(kind) {}

  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace tilewright
