#pragma once

#include <string>
#include <string_view>

#include "store/store.h"

namespace tilewright::report {

// One self-contained HTML page of the store's records and the shipped winners, under 5 MB. The note
// is shown under its title.
std::string render(const Store& store, const Store::Selection& selection = {},
                   std::string_view note = {});

}  // namespace tilewright::report
