#include "ops/code_hash.h"

#include <algorithm>

#include "core/hash.h"

namespace tilewright {
namespace {

constexpr auto kEnd = std::string_view::npos;

bool is_in_word(char letter) {
  return letter == '_' || (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'z') ||
         (letter >= 'A' && letter <= 'Z');
}

// Of what only parts tokens at the start of `text`. A line's end is left to the caller.
std::size_t gap_length(std::string_view text) {
  if (text.front() == ' ') return std::min(text.find_first_not_of(' '), text.size());
  if (text.starts_with("//")) return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*"))
    return text.find("*/", 2) == kEnd ? text.size() : text.find("*/", 2) + 2;
  if (text.starts_with("\\\n")) return 2;
  return text.front() == '\t' || text.front() == '\r' ? 1 : 0;
}

std::size_t token_length(std::string_view text) {
  const char first = text.front();
  if (is_in_word(first)) return std::ranges::find_if_not(text, is_in_word) - text.begin();
  if (first == '"' || first == '\'') {
    std::size_t end = 1;
    while (end < text.size() && text[end] != first) end += text[end] == '\\' ? 2 : 1;
    return std::min(end + 1, text.size());
  }
  // Only these can mean something else when their two characters are parted.
  constexpr std::string_view kDoubled = "+-&:#<";
  const bool is_doubled = text.size() > 1 && text[1] == first && kDoubled.find(first) != kEnd;
  return is_doubled || text.starts_with("->") ? 2 : 1;
}

}  // namespace

std::string code_hash(std::string_view source) {
  std::string tokens;
  tokens.reserve(source.size());
  std::size_t directive = kEnd;  // where the one that is open starts in `tokens`
  std::size_t count = 0;         // of its tokens
  while (!source.empty()) {
    if (const std::size_t gap = gap_length(source); gap > 0) {
      source.remove_prefix(gap);
      continue;
    }
    const std::string_view token = source.substr(0, token_length(source));
    source.remove_prefix(token.size());
    if (token == "\n") {
      if (directive != kEnd) tokens += '\n';
      directive = kEnd;
      continue;
    }
    if (token == "#" && directive == kEnd) directive = tokens.size(), count = 0;
    tokens += token;
    // A macro has parameters only if no space follows its name.
    const bool is_macro =
        directive != kEnd && ++count == 3 && tokens.compare(directive, 9, "# define ") == 0;
    if (!is_macro || !source.starts_with('(')) tokens += ' ';
  }
  return content_hash(tokens);
}

}  // namespace tilewright
