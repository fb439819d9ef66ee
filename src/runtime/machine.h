#pragma once

#include <optional>
#include <vector>

#include "core/record.h"
#include "runtime/shipped.h"
#include "store/store.h"

namespace tilewright {

// The versions that this process uses; empty for a library that is missing. Records must
// carry these, since queries compare with them.
Toolchain loaded_toolchain();

// The first visible GPU, if there is one.
std::optional<Gpu> local_gpu();

// Every visible GPU, by ordinal.
std::vector<Gpu> local_gpus();

// Each kind once: this machine's, then the store's, then those with shipped winners.
std::vector<Gpu> known_gpus(const Store& store, const ShippedWinners& shipped);

}  // namespace tilewright
