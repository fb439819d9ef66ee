#include "formats/t4.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "core/error.h"
#include "core/field.h"
#include "core/json_text.h"
#include "core/text.h"
#include "formats/input_file.h"

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

constexpr double kNanosecondsInAMillisecond = 1e6;

// Empty if the word is no unit of time. The format's own files spell "miliseconds" with one l.
std::optional<double> nanoseconds_in(const std::string& unit) {
  static const std::map<std::string, double> units{
      {"s", 1e9},           {"sec", 1e9},         {"second", 1e9},
      {"ms", 1e6},          {"msec", 1e6},        {"msecond", 1e6},
      {"millisecond", 1e6}, {"milisecond", 1e6},  {"us", 1e3},
      {"µs", 1e3},          {"μs", 1e3},          {"usec", 1e3},
      {"usecond", 1e3},     {"microsecond", 1e3}, {"ns", 1},
      {"nsec", 1},          {"nsecond", 1},       {"nanosecond", 1}};
  std::string word = lower_case(unit);
  if (word.ends_with("seconds")) word.pop_back();
  const auto found = units.find(word);
  return found == units.end() ? std::nullopt : std::optional(found->second);
}

double read_unit(const std::optional<Field>& unit, double absent_ns) {
  if (!unit || unit->text().empty()) return absent_ns;
  const std::optional<double> nanoseconds = nanoseconds_in(unit->text());
  if (!nanoseconds) unit->refuse("a unit of time such as \"milliseconds\"");
  return *nanoseconds;
}

// Some tuners write every value as a string.
Json as_number_if_it_is_one(const Json& value) {
  if (!value.is_string()) return value;
  const auto& text = value.get_ref<const std::string&>();
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_one = error == std::errc{} && end == text.data() + text.size();
  return is_one && std::isfinite(number) ? Json(number) : value;
}

// The first objective that is a time, else the measurement named "time".
// Failing both, an objective's name may say that it is one.
Field timed_measurement(const Field& result, const Field& measurements) {
  const std::vector<Field> all = measurements.elements();
  const auto named = [&](const std::string& name) {
    return std::ranges::find_if(all,
                                [&](const Field& each) { return each.at("name").text() == name; });
  };
  const std::optional<Field> listed = result.find("objectives");
  const std::vector<Field> objectives = listed ? listed->elements() : std::vector<Field>{};
  for (const Field& objective : objectives) {
    const auto found = named(objective.text());
    const std::optional<Field> unit = found == all.end() ? std::nullopt : found->find("unit");
    if (unit && nanoseconds_in(unit->text())) return *found;
  }
  if (const auto found = named("time"); found != all.end()) return *found;
  for (const Field& objective : objectives) {
    const std::string name = lower_case(objective.text());
    const bool is_time = name.ends_with("time") || name.ends_with("duration");
    if (const auto found = named(objective.text()); is_time && found != all.end()) return *found;
  }
  measurements.refuse("a list with one named \"time\", or with an objective in a unit of time");
}

std::optional<double> milliseconds_of(const Field& result, double usual_unit_ns) {
  const std::optional<Field> invalidity = result.find("invalidity");
  if (invalidity && invalidity->text() != "correct") return std::nullopt;
  const Field measurements = result.at("measurements");
  const Field measurement = timed_measurement(result, measurements);
  const Field value = measurement.at("value");
  const Json time = as_number_if_it_is_one(value.json());
  if (time.is_string() || time.is_null()) return std::nullopt;  // a word says why it failed
  if (!time.is_number() || !std::isfinite(time.get<double>()) || time < 0) {
    value.refuse("a finite time of 0 or more");
  }
  // Each way rounds once.
  const double unit_ns = read_unit(measurement.find("unit"), usual_unit_ns);
  return unit_ns < kNanosecondsInAMillisecond
             ? time.get<double>() / (kNanosecondsInAMillisecond / unit_ns)
             : time.get<double>() * (unit_ns / kNanosecondsInAMillisecond);
}

std::vector<std::vector<double>> ranks_of(const std::vector<Json>& configs) {
  std::vector<std::vector<double>> points(configs.size());
  for (const auto& parameter : configs.front().items()) {
    const auto value_in = [&](const Json& config) {
      return as_number_if_it_is_one(config.at(parameter.key()));
    };
    std::map<Json, double> ranks;
    for (const Json& config : configs) ranks[value_in(config)];
    double next = 0;
    for (auto& [value, rank] : ranks) rank = next++;
    for (std::size_t i = 0; i < configs.size(); ++i)
      points[i].push_back(ranks[value_in(configs[i])]);
  }
  return points;
}

RecordedSpace space_of(const Field& root) {
  const std::optional<Field> metadata = root.find("metadata");
  const double unit_ns =
      read_unit(metadata ? metadata->find("timeunit") : std::nullopt, kNanosecondsInAMillisecond);
  const Field results = root.at("results");
  RecordedSpace space;
  for (const Field& result : results.elements()) {
    const Field config = result.at("configuration");
    const std::size_t parameters = config.members().size();
    if (!space.configs.empty() && parameters != space.configs.front().size()) {
      config.refuse("an object with the first one's parameters");
    }
    space.configs.push_back(config.json());
    space.times_ms.push_back(milliseconds_of(result, unit_ns));
  }
  if (space.configs.empty()) results.refuse("a list of at least one result");
  space.points = ranks_of(space.configs);
  return space;
}

}  // namespace

RecordedSpace read_t4(const std::string& path) {
  const std::string text = InputFile(path).read_up_to(kMaxT4Bytes);
  if (text.size() > kMaxT4Bytes) {
    throw Error(ErrorKind::usage, "{} holds more than {} MB", path, kMaxT4Bytes >> 20);
  }
  // Asked before parsing, which another format's file may fail for some lesser reason.
  if (text.find(R"("results")") == text.npos && text.find('\0') == text.npos) {
    const bool is_cache = text.find(R"("cache")") != text.npos;
    throw Error(ErrorKind::usage, "{} is not a T4 file: it has no 'results'{}", path,
                is_cache ? "; it looks like Kernel Tuner's cache, which must be converted" : "");
  }
  try {
    const Json root = parse_json(text);
    return space_of(Field(root));
  } catch (const Json::exception& error) {
    throw Error(ErrorKind::usage, "{} is not a T4 file: {}", path, error.what());
  } catch (const Error& error) {
    throw Error(error.kind(), "{}: {}", path, error.what());
  }
}

}  // namespace tilewright
