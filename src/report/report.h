#pragma once

#include <string>

#include "store/store.h"

namespace tilewright::report {

// One self-contained HTML page of the store's records.
std::string render(const Store& store);

}  // namespace tilewright::report
