#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>

#include "core/messages.h"

namespace tilewright {

// The `results` of the published layout study: an entry a trial, in seconds. Its percentiles
// interpolate, unlike a record's.
nlohmann::ordered_json layout_results(std::span<const LayoutTrial> trials,
                                      const std::string& backend);

}  // namespace tilewright
