#include "report/page_json.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "ops/registry.h"
#include "runtime/problem_text.h"

namespace tilewright::report {
namespace {

using Json = nlohmann::json;

constexpr int kTimeDigits = 4;
constexpr int kErrorDigits = 3;

enum Mark : std::uint8_t { winner = 1, finalist = 2, stale = 4, disturbed = 8 };

// Without spaces, and with no '<', so that no text can end the element that holds it. It is
// ASCII, as the page may be written to a terminal.
std::string embeddable(const Json& value) {
  std::string json = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  if (json.find('<') == json.npos) return json;
  std::string escaped;
  for (const char letter : json) letter == '<' ? escaped += "\\u003c" : escaped += letter;
  return escaped;
}

// To that many significant digits, which keeps the page small.
Json rounded(std::optional<double> value, int digits) {
  if (!value) return nullptr;
  std::array<char, 32> text{};
  const char* const end =
      std::to_chars(text.begin(), text.end(), *value, std::chars_format::scientific, digits - 1)
          .ptr;
  std::from_chars(text.begin(), end, *value);
  return *value;
}

// A subject's op and problem, as far as this program knows them: a peer may run anything.
class Known {
 public:
  explicit Known(const std::string& problem_key) {
    if (problem_key.starts_with('{')) return;
    try {
      problem_ = parse_problem(problem_key);
      op_ = &find_op(problem_.op);
    } catch (const Error&) {
      // Its times are still shown, without rates.
    }
  }

  void describe(Json& summary) const {
    if (op_ == nullptr) return;
    const Work work = op_->work(problem_);
    summary["family"] = cut(op_->keys().family(problem_).key(), kMaxExcerptBytes);
    summary["operations"] = rounded(work.operations, kTimeDigits);
    summary["bytes"] = rounded(work.bytes, kTimeDigits);
  }

  [[nodiscard]] bool is_stale(const Reading& reading) const {
    if (op_ == nullptr) return false;
    const Template* current = op_->find_template(reading.name);
    return current == nullptr || current->hash != reading.template_hash;
  }

  // The class that the config keeps; else the one that was asked for, which bounds it.
  [[nodiscard]] std::string precision(const Config& config) const {
    try {
      if (op_ != nullptr && op_->find_template(config.template_name) != nullptr) {
        return std::string(op_->precision(config));
      }
    } catch (const Error&) {
      // It is of an older template, and lacks a parameter.
    }
    return std::string(precision_of(problem_));
  }

 private:
  Problem problem_;
  const Op* op_ = nullptr;
};

Json microseconds(double ms) { return rounded(1000 * ms, kTimeDigits); }

// How far a quantile lies from the median, in hundredths of a percent.
std::int64_t offset_of(std::optional<double> quantile, double median) {
  return std::llround(std::min(std::abs(quantile.value_or(median) / median - 1), 1e6) * 1e4);
}

Json result_json(const Reading& reading) {
  Json result{{"name", reading.label()}};
  if (reading.has_failed()) result["status"] = reading.status;
  if (!reading.is_timed()) return result;
  result["us"] = microseconds(*reading.p50_ms);
  if (reading.relative_l1) result["rel_l1"] = rounded(reading.relative_l1, kErrorDigits);
  if (reading.mean_absolute_error) {
    result["mae"] = rounded(reading.mean_absolute_error, kErrorDigits);
  }
  return result;
}

// What stands for tilewright: the winner's config as timed here, or failing that the fastest.
const Entrant* lead_of(const Subject& subject, const Sheet& sheet,
                       const std::vector<const Entrant*>& ranked) {
  const Entrant* lead = subject.winner ? sheet.configs.find(*subject.winner) : nullptr;
  if (lead != nullptr && lead->reading.is_timed()) return lead;
  return !ranked.empty() && ranked.front()->reading.is_timed() ? ranked.front() : nullptr;
}

std::string_view origin_of(const Subject& subject, const Sheet& sheet, const Entrant& lead) {
  if (!subject.winner || sheet.configs.find(*subject.winner) != &lead) return "tried";
  return subject.is_shipped && lead.is_winner ? "shipped" : "winner";
}

// The baseline that ran in the lead's own final keeps the time that it had there.
Json rivals_json(const Sheet& sheet, const Entrant* lead) {
  std::optional<BaselineTime> beside = lead ? lead->reading.fastest_baseline : std::nullopt;
  Json rivals = Json::array();
  for (const Entrant* rival : sheet.rivals.ranked()) {
    rivals.push_back(result_json(rival->reading));
    if (beside && beside->name == rival->reading.name) {
      rivals.back().erase("status");
      rivals.back()["us"] = microseconds(std::exchange(beside, std::nullopt)->median_ms);
    }
  }
  if (beside) rivals.push_back({{"name", beside->name}, {"us", microseconds(beside->median_ms)}});
  return rivals;
}

int marks_of(const Known& known, const Entrant& entrant) {
  const Reading& reading = entrant.reading;
  return (entrant.is_winner ? winner : 0) | (reading.is_finalist ? finalist : 0) |
         (known.is_stale(reading) ? stale : 0) | (reading.is_disturbed ? disturbed : 0);
}

// The end of a config's row.
std::string outcome_json(const Known& known, const Entrant& entrant, bool is_relative) {
  const Reading& reading = entrant.reading;
  if (!reading.is_timed()) return fmt::format("{},{}", text_json(reading.status), entrant.failure);
  const auto spelled = [](const Json& number) {
    const bool is_finite = number.is_number() && std::isfinite(number.get<double>());
    return is_finite ? fmt::to_string(number.get<double>()) : "null";
  };
  const double median = *reading.p50_ms;
  const auto error = is_relative ? reading.relative_l1 : reading.mean_absolute_error;
  return fmt::format("{},{},{},{},{}", marks_of(known, entrant), spelled(microseconds(median)),
                     offset_of(reading.p10_ms, median), offset_of(reading.p90_ms, median),
                     spelled(rounded(error, 2)));
}

}  // namespace

std::string summary_json(const Subject& subject, const Sheet& sheet) {
  const Known known(subject.problem_key);
  Json summary{
      {"name", sheet.workload_name},     {"problem", cut(subject.problem_key, kMaxExcerptBytes)},
      {"gpu", cut(subject.gpu.name)},    {"sms", subject.gpu.sm_count},
      {"timing", name_of(sheet.timing)}, {"ts", sheet.newest}};
  known.describe(summary);
  if (!sheet.conditions.empty()) summary["conditions"] = sheet.conditions;

  const std::vector<const Entrant*> rivals = sheet.rivals.ranked();
  if (!rivals.empty() && rivals.front()->reading.source == Source::peer) {
    summary["peers"] = rivals_json(sheet, nullptr);
    return embeddable(summary);
  }
  const std::vector<const Entrant*> ranked = sheet.configs.ranked();
  const Entrant* lead = lead_of(subject, sheet, ranked);
  summary["tried"] = sheet.configs.count() + sheet.configs.left_out();
  summary["baselines"] = rivals_json(sheet, lead);
  if (lead != nullptr) {
    summary["origin"] = origin_of(subject, sheet, *lead);
    summary["lead"] = result_json(lead->reading);
    if (const auto before = lead->reading.before_ms)
      summary["before"] = {{"us", microseconds(*before)}};
    if (known.is_stale(lead->reading)) summary["stale"] = true;
  }
  return embeddable(summary);
}

std::string configs_json(const Subject& subject, const Sheet& sheet) {
  const Known known(subject.problem_key);
  const std::vector<const Entrant*> ranked = sheet.configs.ranked();
  const bool is_relative = std::ranges::any_of(
      ranked, [](const Entrant* each) { return each->reading.relative_l1.has_value(); });

  // By template, precision class and the parameters' names. The rows are most of a page, so they
  // are written as text, with no tree in between.
  std::map<std::vector<std::string>, std::string> rows_of_group;
  for (const Entrant* entrant : ranked) {
    const Config config = entrant->reading.config();
    std::vector<std::string> group{config.template_name, known.precision(config)};
    group.reserve(group.size() + config.parameters.size());
    for (const auto& [name, value] : config.parameters) group.push_back(name);
    std::string& rows = rows_of_group[std::move(group)];
    rows += rows.empty() ? "[" : ",[";
    for (const auto& [name, value] : config.parameters) (rows += std::to_string(value)) += ',';
    (rows += outcome_json(known, *entrant, is_relative)) += ']';
  }

  std::vector<std::string> groups;
  for (const auto& [group, rows] : rows_of_group) {
    groups.push_back(fmt::format(R"({{"template":{},"precision":{},"parameters":{},"rows":[{}]}})",
                                 text_json(group[0]), text_json(group[1]),
                                 embeddable(std::vector(group.begin() + 2, group.end())), rows));
  }
  return fmt::format(R"({{"metric":"{}","groups":[{}]}})", is_relative ? "rel_l1" : "mae",
                     fmt::join(groups, ","));
}

std::string failure_json(const Reading& failure, const std::string& gpu) {
  return embeddable({{"status", failure.status},
                     {"name", failure.name},
                     {"is_peer", failure.source == Source::peer},
                     {"gpu", gpu},
                     {"label", failure.label()},
                     {"workload", failure.workload_name},
                     {"message", failure.message}});
}

std::string text_json(std::string_view text) { return embeddable(text); }

}  // namespace tilewright::report
