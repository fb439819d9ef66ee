#include "core/field.h"

#include <cmath>

#include "core/error.h"
#include "core/json_text.h"

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

bool fits_int64(const Json& value) {
  if (value.is_number_float()) {
    constexpr double kMostExact = 0x1p53;
    const auto number = value.get<double>();
    return std::abs(number) <= kMostExact && number == std::trunc(number);
  }
  return value.is_number_integer() &&
         (!value.is_number_unsigned() || value.get<std::uint64_t>() <= INT64_MAX);
}

}  // namespace

Field Field::at(std::string_view key) const {
  for (const auto& [name, member] : object()) {
    if (name == key) return {member, *this, name};
  }
  throw Error(ErrorKind::usage, "'{}' is missing", Field(*value_, *this, key).path());
}

std::optional<Field> Field::find(std::string_view key) const {
  for (const auto& [name, member] : object()) {
    if (name == key && !member.is_null()) return Field(member, *this, name);
  }
  return std::nullopt;
}

std::vector<Field> Field::members() const {
  std::vector<Field> members;
  members.reserve(object().size());
  for (const auto& [name, member] : object()) members.push_back({member, *this, name});
  return members;
}

std::vector<Field> Field::filled_members() const {
  std::vector<Field> filled = members();
  std::erase_if(filled, [](const Field& member) {
    return member.json().is_null() ||
           (member.json().is_number_float() && std::isnan(member.number()));
  });
  return filled;
}

std::vector<Field> Field::elements() const {
  if (!value_->is_array()) refuse("an array");
  std::vector<Field> elements;
  elements.reserve(value_->size());
  for (const Json& element : *value_) elements.push_back({element, *this, "[]"});
  return elements;
}

const std::string& Field::text() const {
  if (!value_->is_string()) refuse("a string");
  return value_->get_ref<const std::string&>();
}

bool Field::boolean() const {
  if (value_->is_boolean()) return value_->get<bool>();
  // pandas makes numbers of a column of flags that has a gap.
  if (!value_->is_number() || (number() != 0 && number() != 1)) refuse("true or false");
  return number() == 1;
}

double Field::number() const {
  if (!value_->is_number()) refuse("a number");
  return value_->get<double>();
}

double Field::duration() const {
  const double value = number();
  if (!std::isfinite(value) || value < 0) refuse("a finite time of 0 or more");
  return value;
}

std::int64_t Field::integer(std::int64_t least, std::int64_t most) const {
  if (!fits_int64(*value_)) refuse("a whole number");
  const auto value = value_->get<std::int64_t>();
  if (value < least || value > most) refuse(fmt::format("from {} to {}", least, most));
  return value;
}

Value Field::key_value() const {
  if (value_->is_string()) return text();
  if (value_->is_boolean()) return std::int64_t{boolean()};
  if (fits_int64(*value_)) return integer();
  if (!value_->is_number()) refuse("a number, a word, true or false");
  return dump_json(*value_);
}

void Field::refuse(std::string_view expected) const {
  throw Error(ErrorKind::usage, "{} must be {}, not {:.40}",
              parent_ == nullptr ? "the JSON" : fmt::format("'{}'", path()), expected,
              dump_json(*value_));
}

const Json::object_t& Field::object() const {
  if (!value_->is_object()) refuse("an object");
  return value_->get_ref<const Json::object_t&>();
}

std::string Field::path() const {
  const std::string above = parent_ == nullptr ? "" : parent_->path();
  return fmt::format("{}{}{}", above, above.empty() || name_ == "[]" ? "" : ".", name_);
}

}  // namespace tilewright
