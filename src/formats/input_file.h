#pragma once

#include <istream>
#include <memory>
#include <string>

namespace tilewright {

// A user's file, plain or gzipped. A pipe will do. Opening and reading throw ErrorKind::usage, with
// the file's name and the reason.
class InputFile : public std::istream {
 public:
  explicit InputFile(const std::string& path);

  // All that is left, or if there is more than `most` bytes, a little more than that.
  std::string read_up_to(std::size_t most);

 private:
  std::unique_ptr<std::streambuf> buffer_;
};

}  // namespace tilewright
