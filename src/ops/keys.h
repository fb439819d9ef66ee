#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/problem.h"
#include "ops/arguments.h"

namespace tilewright {

struct Choice {
  std::string name;
  std::vector<std::string> aliases{};  // the first is the published records' spelling
};

// One key of an op's problems: a word from `choices` if there are any, or one that `check_word`
// lets through, else a whole number.
struct Key {
  std::string name;
  std::vector<std::string> aliases{};
  std::string published_name{};  // where the published records use another name
  bool is_size = false;          // a batch or a length, and so no part of the family
  std::int64_t least = 1;
  std::int64_t most = INT32_MAX;
  std::vector<Choice> choices{};
  void (*check_word)(const std::string& lower_case) = nullptr;
  std::optional<Value> fallback{};  // with neither fallback, the key is required
  std::string fallback_key{};       // an earlier key whose value is the default
  std::string implied_by{};         // a flag says nothing where this key is not at its default
};

// An off-by-default switch. It takes 0, 1, true and false.
Key flag_key(std::string name, std::string implied_by = {});

// The key `dtype`, required, under each name that PyTorch gives these types.
Key dtype_key(std::initializer_list<DType> dtypes);

class Keys {
 public:
  explicit Keys(std::vector<Key> keys) : keys_(std::move(keys)) {}

  [[nodiscard]] const std::vector<Key>& all() const { return keys_; }

  // Canonical names and values, without those at their default.
  [[nodiscard]] Values parse(const std::string& op, const Values& typed) const;

  // The problem without its batch and lengths.
  [[nodiscard]] Problem family(const Problem& problem) const;

  // The problem's keys with the names, spelling and order of the published records' `wl`.
  [[nodiscard]] std::vector<std::pair<std::string, Value>> published(const Problem& problem) const;

 private:
  std::vector<Key> keys_;
};

}  // namespace tilewright
