#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/catalog.h"
#include "store/store.h"
#include "tuner/device.h"

namespace tilewright::tuner {

// The winner that a query would give now, stale or shipped as it may be.
std::optional<Config> present_winner(const Catalog& catalog, const Problem& problem,
                                     const Gpu& gpu);

// What a tuning takes over from the more exact precision classes of its problem.
class MoreExactClasses {
 public:
  MoreExactClasses() = default;
  // With a `store`, what those classes have timed is not timed again: their winners stand in for
  // it.
  MoreExactClasses(const Workload& workload, const DeviceInfo& info, const Catalog& catalog,
                   const Store* store);

  [[nodiscard]] const std::vector<Config>& winners() const { return winners_; }
  [[nodiscard]] bool is_winner(const Config& config) const;
  // Null if the config must be timed.
  [[nodiscard]] const Config* stand_in_for(const Config& config) const;

 private:
  std::vector<Config> winners_;
  std::map<std::string, Config> stand_ins_;  // by config: the winner that beat it
};

}  // namespace tilewright::tuner
