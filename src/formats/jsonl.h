#pragma once

#include <cstdint>
#include <fstream>
#include <istream>
#include <optional>
#include <string>
#include <vector>

#include "formats/row.h"

namespace tilewright {

// Throws ErrorKind::usage, with the reason. A pipe will do.
std::ifstream open_input(const std::string& path);

// Reads rows one at a time, in bounded memory. It passes over blank lines, byte order marks,
// carriage returns, and the bars around a row that was copied from a table.
class RowReader {
 public:
  // `origin` names the input in errors. The input must outlive the reader.
  RowReader(std::istream& input, std::string origin);

  // Empty at the end. Throws ErrorKind::usage: "ORIGIN:LINE: why".
  std::optional<Row> next();

 private:
  std::istream* input_;
  std::string origin_;
  std::vector<char> line_;
  std::int64_t line_number_ = 0;
};

// The rows of several files, one file after another. "-" is the standard input.
class RowFiles {
 public:
  explicit RowFiles(std::vector<std::string> paths);
  RowFiles(RowFiles&&) = delete;

  std::optional<Row> next();

 private:
  std::vector<std::string> paths_;
  std::size_t opened_ = 0;
  std::ifstream file_;
  std::optional<RowReader> reader_;
};

}  // namespace tilewright
