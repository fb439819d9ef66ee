#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"

// Problems written on one line, as Problem::key() writes them and users type them.
namespace tilewright {

std::vector<std::string> split_words(std::string_view text);

// Throws ErrorKind::usage or ErrorKind::unsupported, naming the word.
Problem parse_problem(std::string_view text);

// The same without its sizes, which the text need not have.
Problem parse_family(std::string_view text);

// With its keys still as they were typed.
Problem typed_problem(std::string_view text);

}  // namespace tilewright
