#include "service/rows.h"

#include <sstream>

#include "formats/row.h"

namespace tilewright::service {

std::string without_source(std::string row) {
  if (row.find(R"("status": "compile_failed")") == row.npos) return row;
  Row parsed = read_row(row);
  if (!parsed.record) return row;
  std::istringstream log(std::exchange(parsed.record->message, ""));
  std::string& kept = parsed.record->message;
  // NVRTC indents what it quotes.
  for (std::string line; std::getline(log, line);) {
    if (line.starts_with(' ') || line.starts_with('\t')) continue;
    kept += log.eof() ? line : line + '\n';
  }
  return format_row(*parsed.record);
}

}  // namespace tilewright::service
