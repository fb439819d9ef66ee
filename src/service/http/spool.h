#pragma once

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

namespace tilewright::service {

// A body that is kept until it is whole, so that nothing holds a thread or the store's lock while
// a peer dawdles. A long one lies in a file that has no name, in the store's folder.
class Spool {
 public:
  explicit Spool(std::filesystem::path database) : database_(std::move(database)) {}

  // Touches only memory. Call flush() once is_full().
  void append(std::string_view bytes) { pending_ += bytes; }
  [[nodiscard]] bool is_full() const { return pending_.size() >= kBufferBytes; }

  // These throw ErrorKind::storage.
  void flush();
  // All that was appended. Call it once.
  std::istream& read();

 private:
  static constexpr std::size_t kBufferBytes = 64 << 10;

  void check() const;

  std::filesystem::path database_;
  std::string pending_;
  std::fstream file_;
  std::istringstream short_body_;
};

}  // namespace tilewright::service
