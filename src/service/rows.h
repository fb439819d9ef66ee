#pragma once

#include <string>

// Rows on their way over the network.
namespace tilewright::service {

// The row without the lines of kernel source that a compiler's log quotes.
std::string without_source(std::string row);

}  // namespace tilewright::service
