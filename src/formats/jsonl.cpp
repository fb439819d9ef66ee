#include "formats/jsonl.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "formats/credibility.h"

namespace tilewright {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{1} << 19;
constexpr std::size_t kChunkLines = 512;
constexpr std::size_t kChunksAhead = 4;

std::string_view without_wrapping(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kWrapping = " \t\r|";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  const std::size_t first = line.find_first_not_of(kWrapping);
  if (first == line.npos) return {};
  return line.substr(first, line.find_last_not_of(kWrapping) + 1 - first);
}

// Timestamps are compared as text, so another spelling would be put in the wrong order.
void check_timestamp(std::string_view timestamp) {
  const auto fits = [](char given, char form) {
    return form == '0' ? given >= '0' && given <= '9' : given == form;
  };
  if (std::ranges::equal(timestamp, std::string_view("0000-00-00T00:00:00Z"), fits)) return;
  throw Error(ErrorKind::usage,
              "'ts' must be a time with its zone, as in 2025-11-10T22:11:46Z, not '{:.40}'",
              timestamp);
}

void check(const Row& row, Dates dates, const Horizon& horizon) {
  check_timestamp(row.summary.timestamp);
  std::optional<std::string> why;
  if (dates == Dates::until_tomorrow) why = horizon.future_date(row);
  if (!why && row.record) why = impossible_time(*row.record);
  if (why) throw Error(ErrorKind::usage, "{}", *why);
}

// Each of the lines ends with '\n'.
std::vector<Row> parse_lines(std::string_view lines, const std::string& origin,
                             std::int64_t line_number, std::size_t count, Dates dates) {
  const Horizon horizon;
  std::vector<Row> rows;
  rows.reserve(count);
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(line.size() + 1);
    try {
      if (!line.empty()) check(rows.emplace_back(read_row(line)), dates, horizon);
    } catch (const Error& error) {
      const bool is_indented_json = line == "{" || line == "[";
      throw Error(
          ErrorKind::usage, "{}:{}: {}", origin, line_number,
          is_indented_json ? "not JSONL: each row must be one object on one line" : error.what());
    }
    ++line_number;
  }
  return rows;
}

}  // namespace

RowReader::RowReader(std::istream& input, std::string origin, Dates dates)
    : input_(&input),
      origin_(std::move(origin)),
      dates_(dates),
      line_(kMaxRowBytes + sizeof "\r") {}

std::optional<Row> RowReader::next() {
  while (taken_ == rows_.size()) {
    read_ahead();
    if (chunks_.empty()) return std::nullopt;
    std::future<std::vector<Row>> chunk = std::move(chunks_.front());
    chunks_.pop_front();
    rows_ = chunk.get();
    taken_ = 0;
  }
  return std::move(rows_[taken_++]);
}

std::optional<std::string_view> RowReader::read_line() {
  if (input_->eof()) return std::nullopt;
  ++lines_read_;
  input_->getline(line_.data(), std::ssize(line_));
  if (input_->bad()) throw Error(ErrorKind::storage, "{}:{}: cannot read", origin_, lines_read_);
  if (input_->fail() && !input_->eof()) {
    throw Error(ErrorKind::usage, "{}:{}: the line is longer than {} bytes", origin_, lines_read_,
                kMaxRowBytes);
  }
  return std::string_view(line_.data(), input_->gcount() - (input_->eof() ? 0 : 1));
}

void RowReader::read_ahead() {
  while (chunks_.size() < kChunksAhead && !input_->eof()) {
    const std::int64_t first_line = lines_read_ + 1;
    std::string lines;
    std::size_t count = 0;
    for (; lines.size() < kChunkBytes && count < kChunkLines; ++count) {
      const std::optional<std::string_view> line = read_line();
      if (!line) break;
      (lines += without_wrapping(*line)) += '\n';
    }
    // A short input, such as the shipped winners in a host program, starts no thread.
    chunks_.push_back(std::async(first_line == 1 ? std::launch::deferred : std::launch::async,
                                 parse_lines, std::move(lines), origin_, first_line, count,
                                 dates_));
  }
}

RowFiles::RowFiles(std::vector<std::string> paths, Dates dates)
    : paths_(std::move(paths)), dates_(dates) {}

std::optional<Row> RowFiles::next() {
  while (true) {
    if (std::optional<Row> row = reader_ ? reader_->next() : std::nullopt) return row;
    if (opened_ == paths_.size()) return std::nullopt;
    const std::string& path = paths_[opened_++];
    file_.emplace(path == "-" ? "/dev/stdin" : path);
    reader_.emplace(*file_, path == "-" ? "stdin" : path, dates_);
  }
}

}  // namespace tilewright
