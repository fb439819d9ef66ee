#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "core/record.h"

// A row is one line of JSONL: see docs/records.md.
namespace tilewright {

inline constexpr int kRowFormat = 1;
inline constexpr std::size_t kMaxRowBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 16;  // the rest is left out

// The `impl` of a record. Readers average rows that share one, so only a winner gets the plain
// name.
std::string implementation_name(const Record& record, bool is_winner);

// `is_winner` differs from `record.won` once a later final has replaced the record.
std::string format_row(const Record& record, bool is_winner);
std::string format_row(const Record& record);

// One of tilewright's own rows. Throws ErrorKind::usage, naming the key at fault.
Record parse_row(std::string_view line);

// What any row in the published format says, whoever wrote it.
struct Summary {
  std::string timestamp;
  std::string run;
  std::string implementation;
  std::string workload_name;
  std::string problem_key;  // Problem::key(), or the row's `wl` if no op of ours takes it
  Gpu gpu;                  // only the name, for a foreign row
  Timing timing = Timing::host;
  bool is_correct = false;
  std::optional<double> median_ms{};
  double iqr_ms = 0;
};

struct Row {
  std::string text;  // spelled one way, so that equal rows have equal text
  Summary summary;
  std::optional<Record> record{};  // empty for a foreign row: another program's
};

Row row_of(Record record);

// Ours or foreign. A foreign row keeps all of its keys, in order. Throws as parse_row() does.
Row read_row(std::string_view line);

}  // namespace tilewright
