#include "ops/keys.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "core/text.h"

namespace tilewright {
namespace {

template <class Named>
bool answers_to(const Named& named, const std::string& word) {
  return named.name == word || std::ranges::find(named.aliases, word) != named.aliases.end();
}

template <class Named>
std::vector<std::string> names(const std::vector<Named>& all) {
  std::vector<std::string> result;
  result.reserve(all.size());
  for (const Named& named : all) result.push_back(named.name);
  return result;
}

// These are no aliases, as a manifest may have them as words of its own, which its records hold.
std::string usual_dtype_name(const std::string& word) {
  if (word == "f16" || word == "torch.half") return "fp16";
  if (word == "f32" || word == "torch.float") return "fp32";
  return word;
}

// As a table prints a whole number: "8.0".
std::string without_zero_fraction(const std::string& word) {
  const std::size_t last = word.find_last_not_of('0');
  return last != word.npos && word[last] == '.' ? word.substr(0, last) : word;
}

Value parse_value(const Key& key, const Value& typed) {
  const auto* given = std::get_if<std::int64_t>(&typed);
  const bool takes_words = !key.choices.empty() || key.check_word != nullptr;
  if (given != nullptr && !takes_words && *given >= key.least && *given <= key.most) {
    return typed;
  }
  const std::string text = to_string(typed);
  const std::string word = lower_case(text);
  if (key.check_word != nullptr) {
    key.check_word(word);
    return word;
  }
  if (takes_words) {
    for (const std::string& spelling : {word, usual_dtype_name(word)}) {
      for (const Choice& choice : key.choices) {
        if (answers_to(choice, spelling)) return choice.name;
      }
    }
    throw Error(ErrorKind::usage, "unsupported {} '{}'; {}", key.name, text,
                suggest(text, names(key.choices)));
  }
  if (key.most == 1 && (word == "true" || word == "false")) return std::int64_t{word == "true"};
  std::int64_t number = 0;
  const std::string digits = without_zero_fraction(word);
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  if (error != std::errc{} || stop != end || number < key.least || number > key.most) {
    if (key.most == 1) {
      throw Error(ErrorKind::usage, "{} is a flag, so it must be 0, 1, true or false, not '{}'",
                  key.name, text);
    }
    throw Error(ErrorKind::usage, "{} must be a whole number from {} to {}, not '{}'", key.name,
                key.least, key.most, text);
  }
  return number;
}

}  // namespace

Key flag_key(std::string name, std::string implied_by) {
  return {.name = std::move(name),
          .least = 0,
          .most = 1,
          .fallback = std::int64_t{0},
          .implied_by = std::move(implied_by)};
}

Key dtype_key(std::initializer_list<DType> dtypes) {
  const std::vector<Choice> known{{"bf16", {"bfloat16", "torch.bfloat16"}},
                                  {"fp16", {"float16", "half", "torch.float16"}},
                                  {"fp32", {"float32", "float", "torch.float32"}}};
  Key key{.name = "dtype"};
  for (const DType dtype : dtypes) key.choices.push_back(known.at(static_cast<std::size_t>(dtype)));
  return key;
}

Values Keys::parse(const std::string& op, const Values& typed) const {
  std::vector<std::optional<Value>> values(keys_.size());  // in the order of the keys
  for (const auto& [name, value] : typed) {
    const std::string word = lower_case(name);
    const auto key = std::ranges::find_if(keys_, [&](const Key& k) { return answers_to(k, word); });
    if (key == keys_.end()) {
      throw Error(ErrorKind::usage, "unknown key '{}' for {}; {}", name, op,
                  suggest(name, names(keys_)));
    }
    if (std::exchange(values[key - keys_.begin()], parse_value(*key, value))) {
      throw Error(ErrorKind::usage, "{} is given twice, once as '{}'", key->name, name);
    }
  }
  Values kept;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    const Key& key = keys_[i];
    const std::optional<Value>& fallback =
        key.fallback_key.empty()
            ? key.fallback
            : values.at(std::ranges::find(keys_, key.fallback_key, &Key::name) - keys_.begin());
    if (!values[i]) values[i] = fallback;
    if (!values[i]) throw Error(ErrorKind::usage, "{} needs the key {}", op, key.name);
    if (values[i] != fallback) kept.emplace(key.name, *values[i]);
  }
  for (const Key& key : keys_) {
    if (!key.implied_by.empty() && kept.contains(key.implied_by)) kept.erase(key.name);
  }
  return kept;
}

Problem Keys::family(const Problem& problem) const {
  Problem family = problem;
  for (const Key& key : keys_) {
    if (key.is_size) family.values.erase(key.name);
  }
  return family;
}

std::vector<std::pair<std::string, Value>> Keys::published(const Problem& problem) const {
  std::vector<std::pair<std::string, Value>> fields;
  fields.reserve(problem.values.size());
  for (const Key& key : keys_) {
    const auto found = problem.values.find(key.name);
    if (found == problem.values.end()) continue;
    Value value = found->second;
    for (const Choice& choice : key.choices) {
      if (!choice.aliases.empty() && choice.name == to_string(found->second)) {
        value = choice.aliases.front();
      }
    }
    fields.emplace_back(key.published_name.empty() ? key.name : key.published_name, value);
  }
  return fields;
}

}  // namespace tilewright
