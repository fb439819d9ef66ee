#include "formats/jsonl.h"

#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace tilewright {
namespace {

std::string_view without_wrapping(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kWrapping = " \t\r|";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  const std::size_t first = line.find_first_not_of(kWrapping);
  if (first == line.npos) return {};
  return line.substr(first, line.find_last_not_of(kWrapping) + 1 - first);
}

}  // namespace

std::ifstream open_input(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    throw Error(ErrorKind::usage, "cannot read '{}': it is a folder", path);
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    throw Error(ErrorKind::usage, "cannot read '{}': {}", path,
                std::generic_category().message(errno));
  }
  return file;
}

RowReader::RowReader(std::istream& input, std::string origin)
    : input_(&input), origin_(std::move(origin)), line_(kMaxRowBytes + sizeof "\r") {}

std::optional<Row> RowReader::next() {
  while (!input_->eof()) {
    ++line_number_;
    input_->getline(line_.data(), std::ssize(line_));
    if (input_->bad()) throw Error(ErrorKind::storage, "{}:{}: cannot read", origin_, line_number_);
    if (input_->fail() && !input_->eof()) {
      throw Error(ErrorKind::usage, "{}:{}: the line is longer than {} bytes", origin_,
                  line_number_, kMaxRowBytes);
    }
    const auto length = static_cast<std::size_t>(input_->gcount()) - (input_->eof() ? 0 : 1);
    const std::string_view text = without_wrapping({line_.data(), length});
    if (text.empty()) continue;
    try {
      return read_row(text);
    } catch (const Error& error) {
      const bool is_indented_json = text == "{" || text == "[";
      throw Error(
          ErrorKind::usage, "{}:{}: {}", origin_, line_number_,
          is_indented_json ? "not JSONL: each row must be one object on one line" : error.what());
    }
  }
  return std::nullopt;
}

RowFiles::RowFiles(std::vector<std::string> paths) : paths_(std::move(paths)) {}

std::optional<Row> RowFiles::next() {
  while (true) {
    if (std::optional<Row> row = reader_ ? reader_->next() : std::nullopt) return row;
    if (opened_ == paths_.size()) return std::nullopt;
    const std::string& path = paths_[opened_++];
    file_ = open_input(path == "-" ? "/dev/stdin" : path);
    reader_.emplace(file_, path == "-" ? "stdin" : path);
  }
}

}  // namespace tilewright
