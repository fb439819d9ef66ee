#pragma once

#include <string>

// What a space's text must pass to become part of a query. Both throw ErrorKind::usage, starting
// with `origin`.
namespace tilewright {

// Lower-case letters, digits and underscores, starting with a letter.
std::string checked_name(const std::string& name, const std::string& origin);

// The expression in parentheses. Refuses what SQL would silently misread, and all but arithmetic.
std::string checked_expression(const std::string& expression, const std::string& origin);

}  // namespace tilewright
