#pragma once

#include <optional>
#include <set>
#include <string>

#include "cli/command_line.h"
#include "store/store.h"

namespace tilewright::cli {

// --gpu, --suite and --timing, which narrow the rows that a command reads.
class RowFilter {
 public:
  void declare(Command& command);

  // Reads the suite. The selection must not outlive the filter.
  [[nodiscard]] Store::Selection selection(bool only_winners);

  [[nodiscard]] bool names_gpu_or_suite() const { return !gpu_.empty() || !suite_.empty(); }

 private:
  std::string gpu_;
  std::string suite_;
  std::optional<Timing> timing_;
  std::set<std::string> problem_keys_;
};

// For rows that do not come from the store, which applies a selection itself.
bool is_selected(const Store::Selection& selection, const Summary& row);

}  // namespace tilewright::cli
