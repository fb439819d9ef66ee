#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

#include "service/http.h"

// Rows on their way over the network.
namespace tilewright::service {

// The row without the lines of kernel source that a compiler's log quotes.
std::string without_source(std::string row);

// Opens for reading all that `fill` gives to its sink. It lies in a file that has no name, in the
// store's folder, so an import holds its lock only while it works and not while a peer dawdles.
std::fstream spool(const std::filesystem::path& database,
                   const std::function<void(const Sink&)>& fill);

}  // namespace tilewright::service
