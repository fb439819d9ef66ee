#include "ops/expression.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/text.h"

namespace tilewright {
namespace {

constexpr std::string_view kWordLetters = "abcdefghijklmnopqrstuvwxyz0123456789_";
constexpr std::string_view kComparisonSigns = "<>=!";
constexpr std::string_view kOtherSigns = "+-*/%(),. \t\r\n";
constexpr std::array<std::string_view, 6> kSeparators{",", "and", "or", "when", "then", "else"};

std::string_view next_token(std::string_view text) {
  for (const std::string_view kind : {kWordLetters, kComparisonSigns}) {
    if (kind.find(text.front()) != std::string_view::npos) {
      return text.substr(0, text.find_first_not_of(kind));
    }
  }
  return text.substr(0, 1);
}

// These are empty if there is none.
std::string fault_in_token(std::string_view token) {
  if (token == "select" || token == "values") return "it holds a subquery";
  if (token == "random" || token == "randomblob") return "its value would change from run to run";
  if (token == "|" || token == "&") return "write OR and AND";
  return "";
}

std::string fault_in(std::string_view text) {
  if (text.find("--") != std::string_view::npos || text.find("/*") != std::string_view::npos) {
    return "it holds a comment";
  }
  std::vector<int> comparisons{0};  // since the last separator, at each depth
  while (!text.empty()) {
    const std::string_view token = next_token(text);
    text.remove_prefix(token.size());
    if (std::string fault = fault_in_token(token); !fault.empty()) return fault;
    if (token == "(") {
      comparisons.push_back(0);
    } else if (token == ")") {
      comparisons.pop_back();
      if (comparisons.empty()) break;
    } else if (std::ranges::count(kSeparators, token) > 0) {
      comparisons.back() = 0;
    } else if (kComparisonSigns.find(token.front()) != std::string_view::npos) {
      const bool is_shift = token == "<<" || token == ">>";
      if (!is_shift && ++comparisons.back() > 1) return "join comparisons with AND";
    } else if (token.find_first_of(kWordLetters) != 0 && token.find_first_of(kOtherSigns) != 0) {
      return fmt::format("it holds the character {}", token);
    }
  }
  return comparisons.size() == 1 ? "" : "its parentheses do not match";
}

}  // namespace

std::vector<std::string> tokens_of(std::string_view expression) {
  const std::string lower = lower_case(expression);
  std::vector<std::string> tokens;
  for (std::string_view rest = lower; !rest.empty();) {
    const std::string_view token = next_token(rest);
    rest.remove_prefix(token.size());
    if (token.find_first_of(" \t\r\n") != 0) tokens.emplace_back(token);
  }
  return tokens;
}

bool is_identifier(std::string_view word) {
  return !word.empty() && word.front() > '9' &&
         lower_case(word).find_first_not_of(kWordLetters) == std::string::npos;
}

std::string camel_case(std::string_view name) {
  std::string camel;
  bool starts_word = true;
  for (const char letter : name) {
    if (letter != '_') {
      camel += starts_word && letter >= 'a' ? static_cast<char>(letter - 'a' + 'A') : letter;
    }
    starts_word = letter == '_';
  }
  return camel;
}

std::string checked_name(const std::string& name, const std::string& origin) {
  if (name.empty() || name.front() < 'a' ||
      name.find_first_not_of(kWordLetters) != std::string::npos) {
    throw Error(ErrorKind::usage, "{}: the name '{}' must be in lower_snake_case", origin, name);
  }
  return name;
}

std::string checked_expression(const std::string& expression, const std::string& origin) {
  if (const std::string fault = fault_in(lower_case(expression)); !fault.empty()) {
    throw Error(ErrorKind::usage, "{}: cannot use '{}': {}", origin, expression, fault);
  }
  return "(" + expression + ")";
}

}  // namespace tilewright
