#include "formats/input_file.h"

#include <zlib.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "core/error.h"

namespace tilewright {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{1} << 16;

// zlib passes a plain file through.
class ZlibBuffer final : public std::streambuf {
 public:
  explicit ZlibBuffer(const std::string& path)
      : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) fail(std::generic_category().message(errno));
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
      fail("it is a folder");
    }
  }

 private:
  int_type underflow() override {
    const int count = gzread(file_.get(), chunk_.data(), kChunkBytes);
    int error = Z_OK;
    gzerror(file_.get(), &error);
    if (error == Z_ERRNO) fail(std::generic_category().message(errno));
    if (error == Z_BUF_ERROR) fail("its gzip data is cut short");
    if (error != Z_OK) fail("its gzip data is damaged");
    setg(chunk_.data(), chunk_.data(), chunk_.data() + count);
    return count == 0 ? traits_type::eof() : traits_type::to_int_type(chunk_.front());
  }

  [[noreturn]] void fail(const std::string& why) const {
    throw Error(ErrorKind::usage, "cannot read '{}': {}", path_, why);
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::array<char, kChunkBytes> chunk_{};
};

}  // namespace

InputFile::InputFile(const std::string& path)
    : std::istream(nullptr), buffer_(std::make_unique<ZlibBuffer>(path)) {
  rdbuf(buffer_.get());
  exceptions(badbit);  // or the stream would swallow the buffer's error
}

std::string InputFile::read_up_to(std::size_t most) {
  std::string text;
  while (text.size() <= most && !eof()) {
    const std::size_t size = text.size();
    text.resize(size + kChunkBytes);
    text.resize(size + read(&text[size], kChunkBytes).gcount());
  }
  return text;
}

}  // namespace tilewright
