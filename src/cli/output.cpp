#include "cli/output.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <sstream>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/json_text.h"
#include "core/log.h"
#include "core/text.h"

namespace tilewright::cli {
namespace {

[[noreturn]] void fail_to_write() {
  throw Error(ErrorKind::storage, "cannot write the output: {}",
              std::generic_category().message(errno));
}

}  // namespace

void print_line(std::string_view line) {
  if (std::fwrite(line.data(), 1, line.size(), stdout) != line.size() ||
      std::fputc('\n', stdout) == EOF) {
    fail_to_write();
  }
}

void print_json(const nlohmann::ordered_json& value) { print_line(dump_json(value)); }

void flush_output() {
  if (std::fflush(stdout) != 0) fail_to_write();
}

void log_error(const Error& error, std::string_view subject) {
  const std::string prefix = subject.empty() ? "" : fmt::format("{}: ", subject);
  if (error.kind() != ErrorKind::compile && error.kind() != ErrorKind::device) {
    logger().error("{}{}", prefix, error.what());
    return;
  }
  std::istringstream lines(error.what());
  std::string line;
  std::getline(lines, line);
  logger().error("{}{}", prefix, line);
  while (std::getline(lines, line)) {
    std::ranges::replace(line, '\t', ' ');
    if (!line.empty()) logger().error("| {}", line);
  }
}

std::string format_duration(double milliseconds) {
  const auto in_unit = [](double value, std::string_view unit) {
    return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : 1, unit);
  };
  if (milliseconds < 1) return in_unit(milliseconds * 1e3, "us");
  if (milliseconds < 1e3) return in_unit(milliseconds, "ms");
  return in_unit(milliseconds / 1e3, "s");
}

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  std::vector<std::string> titles;
  titles.reserve(columns_.size());
  for (const Column& column : columns_) titles.push_back(column.title);
  add_row(std::move(titles));
}

void Table::add_row(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

void Table::print() const {
  for (const std::string& line : lines()) print_line(line);
}

std::vector<std::string> Table::lines() const {
  std::vector<std::string> all;
  std::vector<std::size_t> widths(columns_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += columns_[i].is_number ? fmt::format("{:>{}}  ", row[i], widths[i])
                                    : fmt::format("{:<{}}  ", row[i], widths[i]);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    all.push_back(std::move(line));
  }
  return all;
}

}  // namespace tilewright::cli
