#include "core/json_text.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <limits>
#include <nlohmann/json.hpp>
#include <sstream>
#include <vector>

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array<std::pair<std::string_view, double>, 3> kNonFinite{
    {{"NaN", std::numeric_limits<double>::quiet_NaN()},
     {"Infinity", kInfinity},
     {"-Infinity", -kInfinity}}};

// Standard JSON, in which `null` stands in for each number that is not finite.
struct StandardText {
  std::string text;
  std::deque<Json> nulls;  // what each null means, in order; empty if all mean null
};

StandardText standardise(std::string_view text) {
  if (text.find("NaN") == text.npos && text.find("Infinity") == text.npos) {
    return {std::string(text), {}};
  }
  StandardText standard;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(
        kNonFinite, [&](const auto& each) { return !in_string && text.starts_with(each.first); });
    if (word != kNonFinite.end()) {
      standard.nulls.emplace_back(word->second);
      standard.text += "null";
      text.remove_prefix(word->first.size());
      continue;
    }
    if (!in_string && text.starts_with("null")) standard.nulls.emplace_back();
    if (text.front() == '"') in_string = !in_string;
    const std::string_view taken = text.substr(0, text.front() == '\\' ? 2 : 1);
    standard.text += taken;
    text.remove_prefix(taken.size());
  }
  return standard;
}

// Builds the tree from the parser's events, and stops at the first one past a limit.
class TreeBuilder {
 public:
  TreeBuilder(StandardText standard, const ObjectObserver& observer)
      : input_(std::move(standard.text)), nulls_(std::move(standard.nulls)), observer_(observer) {}

  Json build() {
    Json::sax_parse(input_, this);
    return std::move(root_);
  }

  bool null() {
    if (nulls_.empty()) return add(nullptr);
    add(std::move(nulls_.front()));
    nulls_.pop_front();
    return true;
  }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  bool binary(const Json::binary_t& value) { return add(value); }

  bool start_object(std::size_t /*size*/) {
    if (observer_) observer_(open_.size(), line());
    open(Json::value_t::object);
    // An ordered object copies its members, deeply, each time that it grows.
    members().reserve(kUsualKeys);
    return true;
  }
  bool key(const std::string& name) {
    if (members().size() == kMaxJsonKeys) {
      throw JsonError(line(), fmt::format("an object has more than {} keys", kMaxJsonKeys));
    }
    if (!members().emplace(name, nullptr).second) {
      throw JsonError(line(), fmt::format("the key {} is given twice", dump_json(name)));
    }
    return true;
  }
  bool end_object() { return close(); }
  bool start_array(std::size_t /*size*/) { return open(Json::value_t::array); }
  bool end_array() { return close(); }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) {
    // The library's text opens with its own error code and may end with a megabyte of input.
    std::string_view why = error.what();
    const std::size_t dash = why.find(" - ");
    why.remove_prefix(dash == why.npos ? why.find(' ') + 1 : dash + 3);
    why = why.substr(0, why.find("; last read"));
    throw JsonError(line(), fmt::format("not valid JSON: {:.100}", why));
  }

 private:
  static constexpr std::size_t kUsualKeys = 16;

  Json::object_t& members() { return open_.back()->get_ref<Json::object_t&>(); }

  Json& next_slot() {
    if (open_.empty()) return root_;
    return open_.back()->is_array() ? open_.back()->emplace_back() : members().back().second;
  }

  bool add(Json value) {
    next_slot() = std::move(value);
    return true;
  }

  bool open(Json::value_t type) {
    if (open_.size() == kMaxJsonDepth) {
      throw JsonError(line(), fmt::format("values are nested more than {} deep", kMaxJsonDepth));
    }
    open_.push_back(&(next_slot() = Json(type)));
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  // The line of the last character read.
  std::size_t line() {
    const auto read = input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (const std::string_view text = input_.view(); counted_ + 1 < read; ++counted_) {
      if (text[counted_] == '\n') ++line_;
    }
    return line_;
  }

  std::istringstream input_;
  std::deque<Json> nulls_;
  const ObjectObserver& observer_;
  Json root_;
  std::vector<Json*> open_;
  std::streamoff counted_ = 0;
  std::size_t line_ = 1;
};

// A table, as every byte of every row is looked up.
constexpr std::array<bool, 256> kNeedsEscape = [] {
  std::array<bool, 256> table{};
  for (int byte = 0; bool& needs : table) {
    needs = byte < ' ' || byte > '~' || byte == '"' || byte == '\\';
    ++byte;
  }
  return table;
}();

}  // namespace

Json parse_json(std::string_view text, const ObjectObserver& observer) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw JsonError(1, "the text is UTF-16; save it as UTF-8");
  }
  // The parser would take it for the end, and drop the rest unread.
  if (const std::size_t nul = text.find('\0'); nul != text.npos) {
    throw JsonError(1 + std::ranges::count(text.substr(0, nul), '\n'), "not JSON: a NUL byte");
  }
  return TreeBuilder(standardise(text), observer).build();
}

JsonWriter& JsonWriter::literal(std::string_view spelling) {
  if (follows_value_) json_ += ", ";
  json_ += spelling;
  follows_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
  literal({&bracket, 1});
  follows_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  json_ += bracket;
  follows_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  text(name);
  json_ += ": ";
  follows_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::text(std::string_view value) {
  if (std::ranges::any_of(value, [](unsigned char byte) { return kNeedsEscape[byte]; })) {
    return literal(
        Json(value).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
  }
  literal("\"");
  json_ += value;
  json_ += '"';
  return *this;
}

JsonWriter& JsonWriter::integer(std::int64_t value) {
  const fmt::format_int digits(value);
  return literal({digits.data(), digits.size()});
}

JsonWriter& JsonWriter::number(double value) {
  if (std::isnan(value)) return literal("NaN");
  if (std::isinf(value)) return literal(value > 0 ? "Infinity" : "-Infinity");
  // fmt picks the digits and the notation that Python does, but drops a whole number's ".0".
  std::array<char, 32> buffer{};
  const std::string_view digits(buffer.data(),
                                fmt::format_to(buffer.data(), FMT_COMPILE("{}"), value));
  literal(digits);
  if (digits.find_first_of(".e") == digits.npos) json_ += ".0";
  return *this;
}

JsonWriter& JsonWriter::tree(const Json& value) {
  if (value.is_object()) {
    open_object();
    for (const auto& [name, member] : value.get_ref<const Json::object_t&>())
      key(name).tree(member);
    return close_object();
  }
  if (value.is_array()) {
    open_array();
    for (const Json& element : value) tree(element);
    return close_array();
  }
  if (value.is_string()) return text(value.get_ref<const std::string&>());
  if (value.is_number_float()) return number(value.get<double>());
  if (value.is_number_unsigned()) return literal(fmt::format_int(value.get<std::uint64_t>()).str());
  if (value.is_number()) return integer(value.get<std::int64_t>());
  return value.is_boolean() ? boolean(value.get<bool>()) : null();
}

std::string dump_json(const Json& value) { return JsonWriter().tree(value).take(); }

}  // namespace tilewright
