#include "runtime/problem_text.h"

#include <algorithm>
#include <span>

#include "core/error.h"
#include "core/text.h"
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

Problem parse_family(std::string_view text) {
  Problem typed = typed_problem(text);
  const Op& op = find_op(typed.op);
  for (const Key& key : op.keys().all()) {
    if (!key.is_size) continue;
    std::erase_if(typed.values, [&](const auto& given) {
      const std::string name = lower_case(given.first);
      return name == key.name || std::ranges::count(key.aliases, name) != 0;
    });
    typed.values[key.name] = key.least;
  }
  const Problem family = op.keys().family({op.name(), op.keys().parse(op.name(), typed.values)});
  return op.keys().family(op.parse(op.size_reader(family)->smallest_problem().values));
}

}  // namespace tilewright
