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

std::fstream spool(const std::filesystem::path& database,
                   const std::function<void(const Sink&)>& fill) {
  const std::filesystem::path path = database.string() + "-" + new_run_id();
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary);
  const auto check = [&] {
    if (file) return;
    throw Error(ErrorKind::storage, "cannot write beside '{}': {}", database.string(),
                std::generic_category().message(errno));
  };
  check();
  std::filesystem::remove(path);
  fill([&](std::string_view bytes) {
    file.write(bytes.data(), std::ssize(bytes));
    check();
  });
  file.seekg(0);
  check();
  return file;
}

}  // namespace tilewright::service
