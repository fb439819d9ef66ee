#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <istream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/input_file.h"
#include "formats/row.h"

namespace tilewright {

// Whether a reader refuses a date past tomorrow. It always refuses an impossible time.
enum class Dates : std::uint8_t { until_tomorrow, any };

// Reads rows in order and in bounded memory; a long input is parsed on several threads. It passes
// over blank lines, byte order marks, carriage returns, and the bars around a row from a table.
class RowReader {
 public:
  // `origin` names the input in errors. The input must outlive the reader.
  RowReader(std::istream& input, std::string origin, Dates dates = Dates::until_tomorrow);

  // Empty at the end. Throws ErrorKind::usage: "ORIGIN:LINE: why".
  std::optional<Row> next();

 private:
  std::optional<std::string_view> read_line();
  void read_ahead();

  std::istream* input_;
  std::string origin_;
  Dates dates_;
  std::vector<char> line_;
  std::int64_t lines_read_ = 0;
  std::deque<std::future<std::vector<Row>>> chunks_;
  std::vector<Row> rows_;
  std::size_t taken_ = 0;  // of rows_
};

// The rows of several files, one file after another. "-" is the standard input.
class RowFiles {
 public:
  explicit RowFiles(std::vector<std::string> paths, Dates dates = Dates::until_tomorrow);
  RowFiles(RowFiles&&) = delete;

  std::optional<Row> next();

 private:
  std::vector<std::string> paths_;
  Dates dates_;
  std::size_t opened_ = 0;
  std::optional<InputFile> file_;
  std::optional<RowReader> reader_;
};

}  // namespace tilewright
