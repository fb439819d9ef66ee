#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "store/store.h"
#include "support/records.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace tilewright {

inline std::vector<std::string> rows_of(const Store& store,
                                        const Store::Selection& selection = {}) {
  std::vector<std::string> rows;
  store.scan(selection, [&](const std::string& row, bool /*is_winner*/) { rows.push_back(row); });
  return rows;
}

inline Store::Imported import_texts(Store& store, const std::vector<std::string>& rows) {
  auto next = rows.begin();
  return store.import_rows(
      [&] { return next == rows.end() ? std::nullopt : std::optional(read_row(*next++)); });
}

class StoreTest : public testing::Test {
 protected:
  [[nodiscard]] Record timed(double median_ms, std::size_t config = 0) const {
    return fixture::record(problem, median_ms, config);
  }

  ScratchFolder folder;
  std::string path = folder.path("new folder/tuning.db");
  Store store{path, Store::Access::write};
  Problem problem = fixture::attention(1152);
  Gpu gpu = fixture::hopper();
};

}  // namespace tilewright
