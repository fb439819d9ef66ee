#pragma once

#include <string>
#include <string_view>
#include <vector>

// What a space's text must pass to become part of a query or a kernel. The checks throw
// ErrorKind::usage, starting with `origin`.
namespace tilewright {

// In lower case, and without the spaces.
std::vector<std::string> tokens_of(std::string_view expression);

// As in C.
bool is_identifier(std::string_view word);

// "head_dim" gives "HeadDim".
std::string camel_case(std::string_view name);

// Lower-case letters, digits and underscores, starting with a letter.
std::string checked_name(const std::string& name, const std::string& origin);

// The expression in parentheses. Refuses what SQL would silently misread, and all but arithmetic.
std::string checked_expression(const std::string& expression, const std::string& origin);

}  // namespace tilewright
