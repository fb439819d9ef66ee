#pragma once

#include <nlohmann/json_fwd.hpp>

#include "runtime/catalog.h"

namespace tilewright {

// What `query` prints and the service sends.
nlohmann::ordered_json describe_answer(const Answer& answer, const Problem& problem,
                                       const Gpu& gpu);

}  // namespace tilewright
