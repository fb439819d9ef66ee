#include "runtime/shipped.h"

#include <sstream>
#include <string>
#include <utility>

#include "formats/jsonl.h"

namespace tilewright {

EmbeddedFiles shipped_files();

const std::vector<Record>& ShippedWinners::records() const {
  std::call_once(parsed_, [this] {
    std::vector<Record> winners;
    for (const EmbeddedFile& file : files_) {
      std::istringstream text{std::string(file.text)};
      RowReader reader(text, std::string(file.path), Dates::any);  // the clock may be behind
      while (std::optional<Row> row = reader.next()) {
        if (row->record && row->record->won) winners.push_back(std::move(*row->record));
      }
    }
    records_ = std::move(winners);
  });
  return records_;
}

const ShippedWinners& shipped_winners() {
  static const ShippedWinners winners(shipped_files());
  return winners;
}

}  // namespace tilewright
