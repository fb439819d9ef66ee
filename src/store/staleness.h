#pragma once

#include <string>
#include <vector>

#include "core/record.h"

namespace tilewright {

// What has changed since a config's record was taken.
struct Staleness {
  bool template_changed = false;
  bool nvrtc_changed = false;
  bool driver_changed = false;

  [[nodiscard]] bool any() const { return template_changed || nvrtc_changed || driver_changed; }

  // Those of "template", "nvrtc" and "driver" that apply.
  [[nodiscard]] std::vector<std::string> names() const;
};

// A version that `now` does not know counts as unchanged, as does a manifest that is not here.
Staleness staleness(const Record& record, const Toolchain& now);

}  // namespace tilewright
