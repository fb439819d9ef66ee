#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/gpu.h"

// Wanted problems wait in a file beside the database until a store next opens it for writing. An
// append takes microseconds and waits for no lock, so a program can note a problem as it meets it.
// Forked workers, which run no exit handler, then lose none.
namespace tilewright {

struct WantedNote {
  Gpu gpu;
  std::string problem;  // its key
};

// Leaves the note out if the file is busy, full or cannot be written.
void append_wanted(const std::filesystem::path& database, const WantedNote& note);

// Empties the file once `save` has returned. It does nothing if the file is busy or has no notes.
void drain_wanted(const std::filesystem::path& database,
                  const std::function<void(const std::vector<WantedNote>&)>& save);

}  // namespace tilewright
