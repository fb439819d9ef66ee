#include "runtime/problem_text.h"

#include <span>

#include "core/error.h"
#include "ops/registry.h"

namespace tilewright {

std::vector<std::string> split_words(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  std::vector<std::string> words;
  for (std::size_t start = text.find_first_not_of(kSpaces); start != text.npos;) {
    const std::size_t end = text.find_first_of(kSpaces, start);
    words.emplace_back(text.substr(start, end - start));
    start = text.find_first_not_of(kSpaces, end);
  }
  return words;
}

Problem typed_problem(std::string_view text) {
  const std::vector<std::string> words = split_words(text);
  if (words.empty()) throw Error(ErrorKind::usage, "a problem is an op and its key=value pairs");
  Problem typed{find_op(words.front()).name(), {}};
  for (const std::string& word : std::span(words).subspan(1)) {
    const std::size_t equals = word.find('=');
    if (equals == word.npos) throw Error(ErrorKind::usage, "expected key=value, not '{}'", word);
    if (!typed.values.emplace(word.substr(0, equals), word.substr(equals + 1)).second) {
      throw Error(ErrorKind::usage, "{} is given twice", word.substr(0, equals));
    }
  }
  return typed;
}

Problem parse_problem(std::string_view text) {
  const Problem typed = typed_problem(text);
  return find_op(typed.op).parse(typed.values);
}

}  // namespace tilewright
