#pragma once

#include <mutex>
#include <string_view>
#include <vector>

#include "core/embedded.h"
#include "core/record.h"

namespace tilewright {

// Winners in exported rows that are built into the program, parsed on first use. Thread-safe.
class ShippedWinners {
 public:
  explicit ShippedWinners(EmbeddedFiles files) : files_(files) {}

  [[nodiscard]] const std::vector<Record>& records() const;
  // Those whose problem has this one's kin. A first call cannot wait for all to be parsed, so this
  // parses one row of each family, and then the rows that it gives.
  [[nodiscard]] std::vector<Record> kin_of(const Problem& problem) const;

 private:
  struct Family {
    Problem kin;
    std::vector<std::string_view> rows;
  };

  EmbeddedFiles files_;
  mutable std::once_flag parsed_, sorted_;
  mutable std::vector<Record> records_;
  mutable std::vector<Family> families_;
};

// Those of tuning_db/*.jsonl.
const ShippedWinners& shipped_winners();

}  // namespace tilewright
