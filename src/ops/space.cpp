#include "ops/space.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "ops/expression.h"

namespace tilewright {
namespace {

using Connection = std::unique_ptr<sqlite3, decltype(&sqlite3_close)>;
using Statement = std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)>;

std::vector<Parameters> run(const std::string& sql, const std::string& origin) {
  sqlite3* opened = nullptr;
  sqlite3_open(":memory:", &opened);
  const Connection connection(opened, sqlite3_close);
  sqlite3_stmt* prepared = nullptr;
  sqlite3_prepare_v2(opened, sql.c_str(), -1, &prepared, nullptr);
  const Statement statement(prepared, sqlite3_finalize);

  std::vector<Parameters> rows;
  int status = SQLITE_ERROR;
  while (statement && (status = sqlite3_step(prepared)) == SQLITE_ROW) {
    Parameters& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(prepared); ++column) {
      row.emplace(sqlite3_column_name(prepared, column), sqlite3_column_int64(prepared, column));
    }
  }
  if (status != SQLITE_DONE) {
    throw Error(ErrorKind::usage, "{}: {}", origin, sqlite3_errmsg(opened));
  }
  return rows;
}

std::vector<Space::Axis> pinned(const Parameters& point) {
  std::vector<Space::Axis> axes;
  for (const auto& [name, value] : point) axes.push_back({name, {value}});
  return axes;
}

}  // namespace

Space Space::parse(std::string_view json, const std::string& origin) {
  using Json = nlohmann::ordered_json;
  Space space;
  space.origin_ = origin;
  try {
    const Json root = Json::parse(json);
    std::int64_t grid_points = 1;
    for (const auto& [name, values] : root.at("parameters").items()) {
      space.axes_.push_back({checked_name(name, origin), values.get<std::vector<std::int64_t>>()});
      grid_points *= std::ssize(space.axes_.back().values);
      if (grid_points == 0 || grid_points > kMaxGridPoints) {
        throw Error(ErrorKind::usage, "{}: with '{}', the grid must still have 1 to {} points",
                    origin, name, kMaxGridPoints);
      }
    }
    const Json derived = root.value("derived", Json::object());
    for (const auto& [name, expression] : derived.items()) {
      space.derived_.emplace_back(checked_name(name, origin),
                                  checked_expression(expression.get<std::string>(), origin));
    }
    const auto expressions = [&](const char* key) {
      std::vector<std::string> checked;
      // Each is keyed by its reason.
      for (const Json& expression : root.value(key, Json::object())) {
        checked.push_back(checked_expression(expression.get<std::string>(), origin));
      }
      return checked;
    };
    space.constraints_ = expressions("constraints");
    space.preferences_ = expressions("preferences");
  } catch (const Json::exception& error) {
    throw Error(ErrorKind::usage, "{}: {}", origin, error.what());
  }
  return space;
}

std::vector<Parameters> Space::points(const Parameters& facts) const {
  return select(axes_, facts, -1);
}

std::optional<Parameters> Space::preferred(const Parameters& facts) const {
  std::vector<Parameters> best = select(axes_, facts, 1);
  if (best.empty()) return std::nullopt;
  return std::move(best.front());
}

bool Space::contains(const Parameters& point, const Parameters& facts) const {
  const auto has_its_value = [&](const Axis& axis) {
    const auto found = point.find(axis.name);
    return found != point.end() && std::ranges::count(axis.values, found->second) > 0;
  };
  return point.size() == axes_.size() && std::ranges::all_of(axes_, has_its_value) &&
         !select(pinned(point), facts, 1).empty();
}

Parameters Space::derive(const Parameters& point, const Parameters& facts) const {
  const Parameters row = run("SELECT * FROM " + relation(pinned(point), facts), origin_).at(0);
  Parameters values;
  for (const auto& [name, expression] : derived_) values.emplace(name, row.at(name));
  return values;
}

// The whole grid, with a column for each fact, parameter, parameter's rank and derived value.
std::string Space::relation(const std::vector<Axis>& axes, const Parameters& facts) const {
  std::string steps = "step0 AS (SELECT * FROM (SELECT 0 AS _";
  for (const auto& [name, value] : facts) steps += fmt::format(", {} AS {}", value, name);
  steps += ")";
  for (const Axis& axis : axes) {
    std::vector<std::string> rows;
    rows.reserve(axis.values.size());
    for (const std::int64_t value : axis.values) {
      rows.push_back(fmt::format("({}, {})", value, rows.size()));
    }
    steps += fmt::format(", (SELECT column1 AS {0}, column2 AS _{0} FROM (VALUES {1}))", axis.name,
                         fmt::join(rows, ", "));
  }
  steps += ")";
  for (std::size_t i = 0; i < derived_.size(); ++i) {
    steps += fmt::format(", step{} AS (SELECT *, {} AS {} FROM step{})", i + 1, derived_[i].second,
                         derived_[i].first, i);
  }
  return fmt::format("(WITH {} SELECT * FROM step{})", steps, derived_.size());
}

std::vector<Parameters> Space::select(const std::vector<Axis>& axes, const Parameters& facts,
                                      int limit) const {
  std::vector<std::string> columns;
  std::vector<std::string> order;
  order.reserve(preferences_.size() + axes.size());
  for (const std::string& preference : preferences_) order.push_back(preference + " DESC");
  for (const Axis& axis : axes) {
    columns.push_back(axis.name);
    order.push_back("_" + axis.name);
  }
  std::vector<std::string> conditions = constraints_;
  conditions.emplace_back("1");
  return run(fmt::format("SELECT {} FROM {} WHERE {} ORDER BY {} LIMIT {}",
                         fmt::join(columns, ", "), relation(axes, facts),
                         fmt::join(conditions, " AND "), fmt::join(order, ", "), limit),
             origin_);
}

}  // namespace tilewright
