#pragma once

#include <map>
#include <set>
#include <string>

#include "core/record.h"

namespace tilewright::tuner {

// A crash or a hang costs seconds, for a new worker. So a config that caused one is not tried on
// the rest of its family, and neither is a template that has caused several and never worked.
class Quarantine {
 public:
  static constexpr std::size_t kMostLossesOfATemplate = 4;

  void note(const Record& record);
  [[nodiscard]] bool bars(const Problem& problem, const Config& config) const;

 private:
  struct History {
    bool has_worked = false;
    std::set<std::string> lost;  // config keys
  };

  std::map<std::string, History> templates_;  // by family and template
};

}  // namespace tilewright::tuner
