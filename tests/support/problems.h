#pragma once

#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "ops/registry.h"

namespace tilewright::fixture {

// "attention seq_len=8 ...". The batch is 1 and the dtype bf16 unless given; a later key wins.
inline Problem problem(const std::string& text) {
  std::istringstream words(text);
  std::string op;
  words >> op;
  Values values{{"batch", 1}, {"dtype", "bf16"}};
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    values[word.substr(0, equals)] = word.substr(equals + 1);
  }
  return find_op(op).parse(values);
}

// Draws the same on every standard library.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int between(int least, int most) {
    return least + static_cast<int>(engine_() % (static_cast<unsigned>(most - least) + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }

  template <class Value>
  Value among(const std::vector<Value>& values) {
    return values.at(between(0, static_cast<int>(values.size()) - 1));
  }

 private:
  std::mt19937 engine_;
};

}  // namespace tilewright::fixture
