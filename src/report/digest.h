#pragma once

#include <cstddef>
#include <string>

#include "runtime/shipped.h"
#include "store/store.h"

namespace tilewright::report {

// With the page's own files and its failures, these keep it under 5 MB.
struct Limits {
  std::size_t summary_bytes = 2'500'000;
  std::size_t total_bytes = 4'500'000;  // of summaries and configs
};

// The page's data, as JSON that is safe inside a script element. One pass over the store, in memory
// that the limits bound; the newest results are the ones kept.
std::string digest(const Store& store, const Store::Selection& selection,
                   const ShippedWinners& shipped, const Limits& limits = {});

}  // namespace tilewright::report
