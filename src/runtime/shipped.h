#pragma once

#include <mutex>
#include <vector>

#include "core/embedded.h"
#include "core/record.h"

namespace tilewright {

// Winners in exported rows that are built into the program, parsed on first use. Thread-safe.
class ShippedWinners {
 public:
  explicit ShippedWinners(EmbeddedFiles files) : files_(files) {}

  [[nodiscard]] const std::vector<Record>& records() const;

 private:
  EmbeddedFiles files_;
  mutable std::once_flag parsed_;
  mutable std::vector<Record> records_;
};

// Those of tuning_db/*.jsonl.
const ShippedWinners& shipped_winners();

}  // namespace tilewright
