#include "core/json_text.h"

#include <fmt/compile.h>
#include <fmt/format.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

// Writes the parser's events over a tree, and stops at the first one past a limit. Members that are
// where they were before keep their memory.
// NOLINTBEGIN(readability-identifier-naming): RapidJSON calls these
class TreeWriter : public rapidjson::BaseReaderHandler<> {
 public:
  TreeWriter(std::string_view text, Json& root, const ObjectObserver& observer)
      : text_(text), root_(root), observer_(observer) {
    // The parser reads a whole character before it looks for the end.
    copy_.reserve(text.size() + 4);
    copy_.append(text).append(3, '\0');
    input_ = rapidjson::InsituStringStream(copy_.data());
  }

  void write() {
    constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseNumbersAsStringsFlag;
    unsigned char all_bits = 0;
    for (const char byte : text_) all_bits |= byte;
    // Checking UTF-8 is slow, and ASCII needs none.
    rapidjson::Reader reader;
    const rapidjson::ParseResult result =
        all_bits < 0x80
            ? reader.Parse<kFlags>(input_, *this)
            : reader.Parse < kFlags | rapidjson::kParseValidateEncodingFlag > (input_, *this);
    if (!result.IsError()) return;
    std::string why = result.Code() == rapidjson::kParseErrorNumberTooBig
                          ? "a number overflows."
                          : rapidjson::GetParseError_En(result.Code());
    why.replace(0, 1, lower_case(why.substr(0, 1))).pop_back();
    const std::string_view rest = text_.substr(std::min(result.Offset(), text_.size()), 20);
    throw JsonError(
        line_at(result.Offset()),
        fmt::format("not valid JSON: {}, at {}", why, rest.empty() ? "the end" : dump_json(rest)));
  }

  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }

  bool RawNumber(const char* digits, rapidjson::SizeType size, bool /*is_copy*/) {
    const auto reads_as = [&](auto number) {
      const auto [stop, error] = std::from_chars(digits, digits + size, number);
      return error == std::errc{} && stop == digits + size && add(number);
    };
    if (*digits == '-' ? reads_as(std::int64_t{}) : reads_as(std::uint64_t{})) return true;
    if (reads_as(double{})) return true;
    throw JsonError(line(), fmt::format("not valid JSON: {:.40} overflows, or is no number",
                                        std::string_view(digits, size)));
  }

  bool String(const char* bytes, rapidjson::SizeType size, bool /*is_copy*/) {
    next_slot_as(Json::value_t::string).get_ref<std::string&>().assign(bytes, size);
    return true;
  }

  bool StartObject() {
    if (observer_) observer_(depth_, line());
    // An ordered object copies its members, deeply, each time that it grows.
    open(Json::value_t::object).get_ref<Json::object_t&>().reserve(kUsualKeys);
    return true;
  }

  bool Key(const char* bytes, rapidjson::SizeType size, bool /*is_copy*/) {
    const std::string_view name(bytes, size);
    const std::size_t index = top().filled;
    if (index < members().size() && members().data()[index].first == name) return true;
    drop_the_rest();
    if (index == kMaxJsonKeys) {
      throw JsonError(line(), fmt::format("an object has more than {} keys", kMaxJsonKeys));
    }
    if (!members().emplace(std::string(name), nullptr).second) {
      throw JsonError(line(), fmt::format("the key {} is given twice", dump_json(name)));
    }
    return true;
  }

  bool StartArray() { return open(Json::value_t::array).is_array(); }
  bool EndObject(rapidjson::SizeType /*size*/) { return close(); }
  bool EndArray(rapidjson::SizeType /*size*/) { return close(); }
  // NOLINTEND(readability-identifier-naming)

 private:
  static constexpr std::size_t kUsualKeys = 16;

  struct Open {
    Json* container;
    std::size_t filled;
  };

  Open& top() { return open_[depth_ - 1]; }
  Json::object_t& members() { return top().container->get_ref<Json::object_t&>(); }

  Json& next_slot() {
    if (depth_ == 0) return root_;
    auto& [container, filled] = top();
    return container->is_array() ? (*container)[filled++] : members().data()[filled++].second;
  }

  Json& next_slot_as(Json::value_t type) {
    Json& slot = next_slot();
    if (slot.type() != type) slot = Json(type);
    return slot;
  }

  bool add(Json value) {
    next_slot() = std::move(value);
    return true;
  }

  Json& open(Json::value_t type) {
    if (depth_ == kMaxJsonDepth) {
      throw JsonError(line(), fmt::format("values are nested more than {} deep", kMaxJsonDepth));
    }
    Json& container = next_slot_as(type);
    open_[depth_++] = {&container, 0};
    return container;
  }

  bool close() {
    drop_the_rest();
    --depth_;
    return true;
  }

  void drop_the_rest() {
    const auto& [container, filled] = top();
    if (container->is_array()) container->get_ref<Json::array_t&>().resize(filled);
    while (container->size() > filled) members().pop_back();
  }

  std::size_t line() { return line_at(input_.Tell()); }

  std::size_t line_at(std::size_t offset) {
    for (; counted_ < std::min(offset, text_.size()); ++counted_) {
      if (text_[counted_] == '\n') ++line_;
    }
    return line_;
  }

  std::string_view text_;
  Json& root_;
  const ObjectObserver& observer_;
  std::string copy_;  // strings are unescaped where they lie
  rapidjson::InsituStringStream input_{nullptr};
  std::array<Open, kMaxJsonDepth> open_{};
  std::size_t depth_ = 0;
  std::size_t counted_ = 0;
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
  Json tree;
  parse_json_over(tree, text, observer);
  return tree;
}

void parse_json_over(Json& tree, std::string_view text, const ObjectObserver& observer) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw JsonError(1, "the text is UTF-16; save it as UTF-8");
  }
  // The parser would take it for the end, and drop the rest unread.
  if (const std::size_t nul = text.find('\0'); nul != text.npos) {
    throw JsonError(1 + std::ranges::count(text.substr(0, nul), '\n'),
                    "not JSON: a NUL byte, as in a binary file, an archive or UTF-16");
  }
  TreeWriter(text, tree, observer).write();
}

JsonWriter& JsonWriter::literal(std::string_view spelling) {
  if (follows_value_) (json_ += ',') += ' ';
  json_ += spelling;
  follows_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
  constexpr std::size_t kUsualBytes = 2000;  // of a row
  if (json_.empty()) json_.reserve(kUsualBytes);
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
  (json_ += ':') += ' ';
  follows_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::text(std::string_view value) {
  if (std::ranges::any_of(value, [](unsigned char byte) { return kNeedsEscape[byte]; })) {
    return literal(
        Json(value).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
  }
  if (std::exchange(follows_value_, true)) (json_ += ',') += ' ';
  json_ += '"';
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
