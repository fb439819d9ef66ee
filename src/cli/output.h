#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace tilewright::cli {

// Data goes to stdout through these, which throw ErrorKind::storage if it cannot be written.
void print_line(std::string_view line);
void print_json(const nlohmann::ordered_json& value);  // on one line
void flush_output();

// On stderr, after the name of what failed. A compiler's log keeps its lines, each set off by a
// bar.
void log_error(const Error& error, std::string_view subject = {});

// "35.6 us", "72.9 ms", "1.20 s"
std::string format_duration(double milliseconds);

class Table {
 public:
  struct Column {
    std::string title;
    bool is_number = false;  // aligned to the right
  };

  explicit Table(std::vector<Column> columns);

  // Missing cells are blank.
  void add_row(std::vector<std::string> cells);
  [[nodiscard]] std::vector<std::string> lines() const;
  void print() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace tilewright::cli
