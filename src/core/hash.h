#pragma once

#include <string>
#include <string_view>

namespace tilewright {

// XXH3's 128 bits, as 32 hex digits.
std::string content_hash(std::string_view bytes);

}  // namespace tilewright
