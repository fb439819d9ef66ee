#include "ops/manifest/formula.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "ops/expression.h"

namespace tilewright::manifest {

enum class Formula::Kind : std::uint8_t {
  number,
  name,
  size,
  either,
  both,
  equal,
  unequal,
  less,
  at_most,
  greater,
  at_least,
  add,
  subtract,
  multiply,
  divide,
  remainder,
  ceil_div,
  min,
  max,
};

class Formula::Parser {
 public:
  Parser(Formula& formula, std::span<const std::string> known)
      : formula_(&formula), known_(known), tokens_(tokens_of(formula.text_)) {}

  void parse() {
    expression(0);
    if (next_ < tokens_.size()) refuse(fmt::format("'{}' is out of place", peek()));
  }

 private:
  struct Operator {
    std::string_view token;
    Kind kind;
    int strength;
  };

  static constexpr int kNotStrength = 2;
  static constexpr int kSignStrength = 6;
  static constexpr std::array<Operator, 15> kOperators{{{"or", Kind::either, 0},
                                                        {"and", Kind::both, 1},
                                                        {"=", Kind::equal, 3},
                                                        {"==", Kind::equal, 3},
                                                        {"!=", Kind::unequal, 3},
                                                        {"<>", Kind::unequal, 3},
                                                        {"<", Kind::less, 3},
                                                        {"<=", Kind::at_most, 3},
                                                        {">", Kind::greater, 3},
                                                        {">=", Kind::at_least, 3},
                                                        {"+", Kind::add, 4},
                                                        {"-", Kind::subtract, 4},
                                                        {"*", Kind::multiply, 5},
                                                        {"/", Kind::divide, 5},
                                                        {"%", Kind::remainder, 5}}};
  static constexpr std::array<Operator, 3> kFunctions{
      {{"ceil_div", Kind::ceil_div, 0}, {"min", Kind::min, 0}, {"max", Kind::max, 0}}};

  // These return the index of the node that they made.
  std::size_t expression(int weakest) {
    std::size_t left = operand();
    while (true) {
      const auto* found = std::ranges::find(kOperators, peek(), &Operator::token);
      if (found == kOperators.end() || found->strength < weakest) return left;
      ++next_;
      left = join(found->kind, left, expression(found->strength + 1));
    }
  }

  std::size_t operand() {
    if (next_ == tokens_.size()) refuse("it ends too soon");
    const std::string& token = tokens_[next_++];
    if (token == "not" || token == "-") {
      const std::size_t zero = add({Kind::number});
      return token == "-" ? join(Kind::subtract, zero, expression(kSignStrength))
                          : join(Kind::equal, zero, expression(kNotStrength));
    }
    if (token == "(") {
      const std::size_t inner = expression(0);
      expect(")");
      return inner;
    }
    if (token.front() >= '0' && token.front() <= '9') return number(token);
    if (token.front() < 'a') refuse(fmt::format("'{}' is out of place", token));
    if (peek() == "(") return call(token);
    if (std::ranges::count(known_, token) == 0) {
      refuse(fmt::format("'{}' is not known here; {}", token, suggest(token, known_)));
    }
    return add({.kind = Kind::name, .name = token});
  }

  std::size_t number(const std::string& token) {
    Node node{Kind::number};
    const char* end = token.data() + token.size();
    const auto [stop, error] = std::from_chars(token.data(), end, node.number);
    if (error != std::errc{} || stop != end || peek() == ".") refuse("it takes whole numbers only");
    return add(node);
  }

  std::size_t call(const std::string& name) {
    const auto* function = std::ranges::find(kFunctions, name, &Operator::token);
    if (function == kFunctions.end()) refuse("its functions are ceil_div, min and max");
    expect("(");
    const std::size_t first = expression(0);
    expect(",");
    const std::size_t second = expression(0);
    expect(")");
    return join(function->kind, first, second);
  }

  std::size_t join(Kind kind, std::size_t left, std::size_t right) {
    return add({.kind = kind, .left = left, .right = right});
  }

  std::size_t add(Node node) {
    formula_->nodes_.push_back(std::move(node));
    return formula_->nodes_.size() - 1;
  }

  [[nodiscard]] std::string_view peek() const {
    return next_ < tokens_.size() ? std::string_view(tokens_[next_]) : "";
  }

  void expect(std::string_view token) {
    if (peek() != token) refuse(fmt::format("'{}' stands where '{}' should", peek(), token));
    ++next_;
  }

  [[noreturn]] void refuse(std::string_view why) const {
    throw Error(ErrorKind::usage, "'{}': cannot use '{}': {}", formula_->key_, formula_->text_,
                why);
  }

  Formula* formula_;
  std::span<const std::string> known_;
  std::vector<std::string> tokens_;
  std::size_t next_ = 0;
};

Formula::Formula(std::string_view text, std::string key, std::span<const std::string> known)
    : text_(text), key_(std::move(key)) {
  if (text.size() > kMaxBytes) {
    throw Error(ErrorKind::usage, "'{}' is longer than {} bytes", key_, kMaxBytes);
  }
  checked_expression(text_, fmt::format("'{}'", key_));
  Parser(*this, known).parse();
}

bool Formula::is_just(std::string_view name) const {
  return nodes_.size() == 1 && nodes_.front().name == name;
}

Formula Formula::bound(const Parameters& fixed, std::span<const std::string> sizes) const {
  Formula result = *this;
  for (Node& node : result.nodes_) {
    if (node.kind != Kind::name) continue;
    const auto size = std::ranges::find(sizes, node.name);
    node.kind = size == sizes.end() ? Kind::number : Kind::size;
    node.number = size == sizes.end() ? fixed.at(node.name) : size - sizes.begin();
  }
  return result;
}

std::optional<std::int64_t> Formula::value(const SizeValues& sizes) const {
  return value_of(nodes_.back(), sizes);
}

std::int64_t Formula::within(std::int64_t least, std::int64_t most, const SizeValues& sizes) const {
  const std::optional<std::int64_t> found = value(sizes);
  if (!found) throw Error(ErrorKind::usage, "'{}', {}, divides by 0 or overflows", key_, text_);
  if (*found < least || *found > most) {
    throw Error(ErrorKind::usage, "'{}', {}, must be from {} to {}, but is {}", key_, text_, least,
                most, *found);
  }
  return *found;
}

std::optional<std::int64_t> Formula::value_of(const Node& node, const SizeValues& sizes) const {
  if (node.kind == Kind::number) return node.number;
  if (node.kind == Kind::size) return sizes[node.number];
  if (node.kind == Kind::name) return std::nullopt;
  const std::optional<std::int64_t> a = value_of(nodes_[node.left], sizes);
  const std::optional<std::int64_t> b = value_of(nodes_[node.right], sizes);
  // As in SQL, one side can settle these though the other has no value.
  if (node.kind == Kind::either && (a.value_or(0) != 0 || b.value_or(0) != 0)) return 1;
  if (node.kind == Kind::both && (a == 0 || b == 0)) return 0;
  return a && b ? apply(node.kind, *a, *b) : std::nullopt;
}

std::optional<std::int64_t> Formula::apply(Kind kind, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  const auto unless = [&](bool overflows) {
    return overflows ? std::nullopt : std::optional(result);
  };
  const bool can_divide = b != 0 && (a != INT64_MIN || b != -1);
  switch (kind) {
    case Kind::either:
      return a != 0 || b != 0;
    case Kind::both:
      return a != 0 && b != 0;
    case Kind::equal:
      return a == b;
    case Kind::unequal:
      return a != b;
    case Kind::less:
      return a < b;
    case Kind::at_most:
      return a <= b;
    case Kind::greater:
      return a > b;
    case Kind::at_least:
      return a >= b;
    case Kind::add:
      return unless(__builtin_add_overflow(a, b, &result));
    case Kind::subtract:
      return unless(__builtin_sub_overflow(a, b, &result));
    case Kind::multiply:
      return unless(__builtin_mul_overflow(a, b, &result));
    case Kind::divide:
      return can_divide ? std::optional(a / b) : std::nullopt;
    case Kind::remainder:
      return can_divide ? std::optional(a % b) : std::nullopt;
    case Kind::ceil_div:
      return b > 0 ? std::optional(a / b + (a % b > 0 ? 1 : 0)) : std::nullopt;
    case Kind::min:
      return std::min(a, b);
    case Kind::max:
      return std::max(a, b);
    default:
      return std::nullopt;
  }
}

}  // namespace tilewright::manifest
