#include "ops/space.h"

#include <fmt/ranges.h>
#include <sqlite3.h>

#include <algorithm>
#include <exception>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <unordered_set>
#include <utility>

#include "core/error.h"
#include "core/field.h"
#include "core/json_text.h"
#include "ops/expression.h"

namespace tilewright {
namespace {

// A sample of a sparse space ends here, short of its count.
constexpr std::int64_t kMostDraws = 100'000;
constexpr std::int64_t kMostExpandedTokens = 20'000;
constexpr int kStepsBetweenChecks = 20'000;

thread_local std::function<void()> watcher;

void ceil_div(sqlite3_context* call, int /*count*/, sqlite3_value** arguments) {
  const std::int64_t dividend = sqlite3_value_int64(arguments[0]);
  const std::int64_t divisor = sqlite3_value_int64(arguments[1]);
  if (divisor <= 0 || sqlite3_value_type(arguments[0]) == SQLITE_NULL) return;
  sqlite3_result_int64(call, dividend / divisor + (dividend % divisor > 0 ? 1 : 0));
}

// One statement on a connection of its own.
class Query {
 public:
  Query(const std::string& sql, std::string origin) : origin_(std::move(origin)) {
    sqlite3* opened = nullptr;
    sqlite3_open(":memory:", &opened);
    connection_.reset(opened);
    sqlite3_create_function(opened, "ceil_div", 2, SQLITE_UTF8 | SQLITE_DETERMINISTIC, nullptr,
                            ceil_div, nullptr, nullptr);
    // An index would change the order in which a cross join gives its points.
    sqlite3_exec(opened, "PRAGMA automatic_index = OFF", nullptr, nullptr, nullptr);
    if (watcher) sqlite3_progress_handler(opened, kStepsBetweenChecks, must_stop, this);
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(opened, sql.c_str(), -1, &prepared, nullptr) != SQLITE_OK) fail();
    statement_.reset(prepared);
  }
  Query(Query&&) = delete;

  // A column that is NULL is left out of its row.
  std::vector<Parameters> rows() {
    std::vector<Parameters> rows;
    sqlite3_stmt* statement = statement_.get();
    while (next()) {
      Parameters& row = rows.emplace_back();
      for (int column = 0; column < sqlite3_column_count(statement); ++column) {
        if (sqlite3_column_type(statement, column) == SQLITE_NULL) continue;
        row.emplace(sqlite3_column_name(statement, column),
                    sqlite3_column_int64(statement, column));
      }
    }
    return rows;
  }

  Query& restart_with(const std::vector<std::int64_t>& values) {
    sqlite3_reset(statement_.get());
    for (int index = 0; const std::int64_t value : values) {
      sqlite3_bind_int64(statement_.get(), ++index, value);
    }
    return *this;
  }

  bool has_row_for(const std::vector<std::int64_t>& values) { return restart_with(values).next(); }

 private:
  static int must_stop(void* query) {
    try {
      watcher();
      return 0;
    } catch (...) {
      static_cast<Query*>(query)->stopped_by_ = std::current_exception();
      return 1;
    }
  }

  bool next() {
    const int status = sqlite3_step(statement_.get());
    if (status != SQLITE_ROW && status != SQLITE_DONE) fail();
    return status == SQLITE_ROW;
  }

  [[noreturn]] void fail() const {
    if (stopped_by_) std::rethrow_exception(stopped_by_);
    throw Error(ErrorKind::usage, "{}: {}", origin_, sqlite3_errmsg(connection_.get()));
  }

  std::string origin_;
  std::exception_ptr stopped_by_;
  std::unique_ptr<sqlite3, decltype(&sqlite3_close)> connection_{nullptr, sqlite3_close};
  std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> statement_{nullptr, sqlite3_finalize};
};

// This thread's. There are about three for each template.
Query& prepared(const std::string& sql, const std::string& origin) {
  thread_local std::map<std::string, Query> queries;
  return queries.try_emplace(sql, sql, origin).first->second;
}

std::vector<Space::Axis> pinned(const Parameters& point) {
  std::vector<Space::Axis> axes;
  for (const auto& [name, value] : point) axes.push_back({name, {value}});
  return axes;
}

std::vector<std::int64_t> values_of(const Parameters& point) {
  std::vector<std::int64_t> values;
  for (const auto& [name, value] : point) values.push_back(value);
  return values;
}

// A column for each parameter and its value's rank. SQLite keeps the loops of a CROSS JOIN in
// order.
std::string grid_of(const std::vector<Space::Axis>& axes) {
  std::string joins;
  for (const Space::Axis& axis : axes) {
    std::vector<std::string> rows;
    rows.reserve(axis.values.size());
    for (const std::int64_t value : axis.values) {
      rows.push_back(fmt::format("({}, {})", value, rows.size()));
    }
    joins += fmt::format(" CROSS JOIN (SELECT column1 AS {0}, column2 AS _{0} FROM (VALUES {1}))",
                         axis.name, fmt::join(rows, ", "));
  }
  return joins;
}

// The grid of one point, whose values are bound later.
std::string bound_point(const std::vector<Space::Axis>& axes) {
  std::string columns = " CROSS JOIN (SELECT 0 AS __";
  for (const Space::Axis& axis : axes) columns += fmt::format(", ? AS {}", axis.name);
  return columns + ")";
}

Space::Axis read_axis(const Field& field) {
  Space::Axis axis{checked_name(std::string(field.name()), "'parameters'"), {}};
  std::set<std::int64_t> seen;
  for (const Field& element : field.elements()) {
    axis.values.push_back(element.json().is_boolean() ? std::int64_t{element.boolean()}
                                                      : element.integer(INT32_MIN, INT32_MAX));
    if (!seen.insert(axis.values.back()).second) field.refuse("a list of different values");
  }
  return axis;
}

std::vector<Space::Expression> read_section(const Field& root, std::string_view key) {
  std::vector<Space::Expression> expressions;
  const std::optional<Field> section = root.find(key);
  if (!section) return expressions;
  if (section->members().size() > Space::kMaxExpressions) {
    section->refuse(fmt::format("at most {} expressions", Space::kMaxExpressions));
  }
  for (const Field& member : section->members()) {
    expressions.push_back(
        {std::string(member.name()),
         checked_expression(member.text(), fmt::format("'{}.{}'", key, member.name()))});
  }
  return expressions;
}

std::vector<std::size_t> depths_of(const std::vector<Space::Expression>& derived) {
  std::map<std::string, std::size_t> by_name;
  std::vector<std::size_t> depths;
  for (const Space::Expression& value : derived) {
    std::size_t depth = 0;
    for (const std::string& token : tokens_of(value.sql)) {
      if (const auto used = by_name.find(token); used != by_name.end())
        depth = std::max(depth, used->second + 1);
    }
    depths.push_back(by_name[value.name] = depth);
  }
  return depths;
}

// SQL writes a derived value out wherever it is used, so a chain of them can grow exponentially.
void check_expansion(const Space& space, const std::vector<Space::Expression>& preferences) {
  Parameters lengths;
  const auto length_of = [&](const Space::Expression& expression, std::string_view section) {
    std::int64_t length = 0;
    for (const std::string& token : tokens_of(expression.sql)) {
      length += lengths.contains(token) ? lengths.at(token) : 1;
    }
    if (length <= kMostExpandedTokens) return length;
    throw Error(ErrorKind::usage, "'{}.{}' has more than {} terms with derived values written out",
                section, expression.name, kMostExpandedTokens);
  };
  for (const auto& each : space.derived()) lengths[each.name] = length_of(each, "derived");
  for (const auto& each : space.constraints()) length_of(each, "constraints");
  for (const auto& each : preferences) length_of(each, "preferences");
}

}  // namespace

Space::Watch::Watch(std::function<void()> check)
    : outer_(std::exchange(watcher, std::move(check))) {}

Space::Watch::~Watch() { watcher = std::move(outer_); }

Space Space::parse(std::string_view json, const std::string& origin) {
  try {
    return read(Field(parse_json(json)), origin);
  } catch (const Error& error) {
    throw Error(ErrorKind::usage, "{}: {}", origin, error.what());
  }
}

Space Space::read(const Field& root, const std::string& origin) {
  Space space;
  space.origin_ = origin;
  const Field parameters = root.at("parameters");
  if (parameters.members().empty() || parameters.members().size() > kMaxAxes) {
    parameters.refuse(fmt::format("1 to {} lists of values", kMaxAxes));
  }
  std::int64_t grid_points = 1;
  for (const Field& parameter : parameters.members()) {
    grid_points *= std::ssize(space.axes_.emplace_back(read_axis(parameter)).values);
    if (grid_points == 0 || grid_points > kMaxGridPoints) {
      throw Error(ErrorKind::usage,
                  "'parameters': with '{}', the grid must still have 1 to {} points, not {}",
                  parameter.name(), kMaxGridPoints, grid_points);
    }
  }
  space.derived_ = read_section(root, "derived");
  for (const Expression& value : space.derived_) checked_name(value.name, "'derived'");
  space.depths_ = depths_of(space.derived_);
  space.constraints_ = read_section(root, "constraints");
  space.preferences_ = read_section(root, "preferences");
  check_expansion(space, space.preferences_);
  return space;
}

bool Space::can_name(const std::string& name) {
  try {
    const std::string sql = fmt::format("SELECT 1 FROM (SELECT 7 AS {0}) WHERE {0} = 7", name);
    return !Query(sql, name).rows().empty();
  } catch (const Error&) {
    return false;
  }
}

void Space::check(const Parameters& constants, const Parameters& sizes) const {
  Parameters facts = constants;
  facts.insert(sizes.begin(), sizes.end());
  const auto read_by_sql = [&](const Expression& expression, const std::string& where,
                               const Parameters& known, std::size_t derived_count) {
    Query(fmt::format("SELECT 1 FROM {} WHERE {}",
                      relation(bound_point(axes_), known, derived_count), expression.sql),
          where);
  };
  for (std::size_t i = 0; i < derived_.size(); ++i) {
    const std::string key = fmt::format("'derived.{}'", derived_[i].name);
    read_by_sql(derived_[i], key, facts, i);
    read_by_sql(derived_[i], key + " is compiled in, so it cannot use a size", constants, i);
  }
  for (const Expression& each : constraints_) {
    read_by_sql(each, fmt::format("'constraints.{}'", each.name), facts, derived_.size());
  }
  for (const Expression& each : preferences_) {
    read_by_sql(each, fmt::format("'preferences.{}'", each.name), facts, derived_.size());
  }
}

std::size_t Space::grid_points() const {
  std::size_t product = 1;
  for (const Axis& axis : axes_) product *= axis.values.size();
  return product;
}

std::vector<Parameters> Space::points(const Parameters& facts) const {
  if (grid_points() > kMostRanked && count(facts, kMostRanked + 1) > kMostRanked) {
    throw Error(ErrorKind::unsupported,
                "{} has more than {} legal configs, too many to take every one; `tune` can search "
                "them, and `compile --winners` takes the winner",
                origin_, kMostRanked);
  }
  if (watcher) return Query(selection(axes_, "", facts, kMostRanked), origin_).rows();
  // Each untuned size asks this, and preparing takes twenty times as long as running.
  const std::string sql = selection(axes_, bound_point(pinned(facts)), {}, kMostRanked);
  return prepared(sql, origin_).restart_with(values_of(facts)).rows();
}

std::size_t Space::count(const Parameters& facts, std::size_t most) const {
  const std::string sql = fmt::format("SELECT count(*) AS found FROM (SELECT 1 FROM {} LIMIT {})",
                                      legal(grid_of(axes_), facts), most);
  return Query(sql, origin_).rows().at(0).at("found");
}

std::optional<Parameters> Space::preferred(const Parameters& facts, const Parameters& kept) const {
  std::vector<Axis> axes = axes_;
  for (Axis& axis : axes) {
    const auto found = kept.find(axis.name);
    if (found == kept.end()) continue;
    if (std::ranges::count(axis.values, found->second) == 0) return std::nullopt;
    axis.values = {found->second};
  }
  const auto is_kept = [&](const Axis& axis) { return kept.contains(axis.name); };
  if (!watcher && std::ranges::all_of(axes, is_kept)) {
    Parameters point;
    for (const Axis& axis : axes) point.emplace(axis.name, axis.values.front());
    // Preparing the query takes a hundred times as long as running it, so the facts are bound too.
    std::vector<Axis> columns = pinned(facts);
    columns.insert(columns.end(), axes.begin(), axes.end());
    std::vector<std::int64_t> values;
    for (const Axis& column : columns) values.push_back(column.values.front());
    const std::string sql = "SELECT 1 FROM " + legal(bound_point(columns), {});
    if (!prepared(sql, origin_).has_row_for(values)) return std::nullopt;
    return point;
  }
  std::vector<Parameters> best = Query(selection(axes, "", facts, 1), origin_).rows();
  if (best.empty()) return std::nullopt;
  return std::move(best.front());
}

bool Space::contains(const Parameters& point, const Parameters& facts) const {
  const auto is_given = [&](const Axis& axis) { return point.contains(axis.name); };
  return point.size() == axes_.size() && std::ranges::all_of(axes_, is_given) &&
         preferred(facts, point);
}

Space::Sample Space::sample(const Parameters& facts, std::size_t count, std::uint64_t seed) const {
  const std::size_t grid = grid_points();
  Query is_legal("SELECT 1 FROM " + legal(bound_point(axes_), facts), origin_);
  std::mt19937_64 random(seed);
  std::unordered_set<std::uint64_t> taken;
  std::vector<std::int64_t> values(axes_.size());
  Sample sample;
  std::int64_t draws = 0;
  std::int64_t hits = 0;
  while (sample.points.size() < count && draws < kMostDraws) {
    ++draws;
    const std::uint64_t number = random() % grid;
    for (std::uint64_t i = 0, rest = number; i < axes_.size(); rest /= axes_[i++].values.size()) {
      values[i] = axes_[i].values[rest % axes_[i].values.size()];
    }
    if (!is_legal.has_row_for(values)) continue;
    ++hits;
    if (!taken.insert(number).second) continue;
    Parameters& point = sample.points.emplace_back();
    for (std::size_t i = 0; i < axes_.size(); ++i) point.emplace(axes_[i].name, values[i]);
  }
  if (draws > 0) sample.legal_estimate = grid * hits / draws;
  return sample;
}

std::vector<Parameters> Space::neighbours(const Parameters& point, const Parameters& facts) const {
  Query is_legal("SELECT 1 FROM " + legal(bound_point(axes_), facts), origin_);
  std::vector<std::int64_t> own;
  own.reserve(axes_.size());
  for (const Axis& axis : axes_) own.push_back(point.at(axis.name));
  std::vector<Parameters> found;
  for (std::size_t i = 0; i < axes_.size(); ++i) {
    std::vector<std::int64_t> values = own;
    for (const std::int64_t value : axes_[i].values) {
      values[i] = value;
      if (value != own[i] && is_legal.has_row_for(values)) {
        found.emplace_back(point).at(axes_[i].name) = value;
      }
    }
  }
  return found;
}

Parameters Space::derive(const Parameters& point, const Parameters& facts) const {
  // A kernel's source and its launch both ask this, so the query is kept.
  Parameters known = facts;
  known.insert(point.begin(), point.end());
  const std::string sql =
      "SELECT * FROM " + relation(bound_point(pinned(known)), {}, derived_.size());
  std::optional<Query> watched;
  Query& query = watcher ? watched.emplace(sql, origin_) : prepared(sql, origin_);
  const Parameters row = query.restart_with(values_of(known)).rows().at(0);
  Parameters values;
  for (const Expression& each : derived_) {
    const auto found = row.find(each.name);
    if (found == row.end() || !std::in_range<int>(found->second)) {
      throw Error(
          ErrorKind::usage, "{}: 'derived.{}' {} for{}", origin_, each.name,
          found == row.end() ? "has no value, as after a division by 0," : "overflows an int",
          Config{"", point}.key());
    }
    values.insert(*found);
  }
  return values;
}

// The grid, with a column for each fact and for the first derived values.
std::string Space::relation(const std::string& grid, const Parameters& facts,
                            std::size_t derived_count) const {
  std::string steps = "step0 AS (SELECT * FROM (SELECT 0 AS _";
  for (const auto& [name, value] : facts) steps += fmt::format(", {} AS {}", value, name);
  steps += ")" + grid + ")";
  // Preparing takes the square of the steps, so values that need nothing of each other share one.
  std::vector<std::string> added;
  for (std::size_t i = 0; i < derived_count; ++i) {
    added.resize(std::max(added.size(), depths_[i] + 1));
    added[depths_[i]] += fmt::format(", {} AS {}", derived_[i].sql, derived_[i].name);
  }
  for (std::size_t i = 0; i < added.size(); ++i) {
    steps += fmt::format(", step{} AS (SELECT *{} FROM step{})", i + 1, added[i], i);
  }
  return fmt::format("(WITH {} SELECT * FROM step{})", steps, added.size());
}

// What follows FROM in a query of the grid's legal points.
std::string Space::legal(const std::string& grid, const Parameters& facts) const {
  std::string sql = relation(grid, facts, derived_.size()) + " WHERE 1";
  for (const Expression& constraint : constraints_) sql += " AND " + constraint.sql;
  return sql;
}

// The query for the most preferred legal points. `bound` joins columns that are bound later.
std::string Space::selection(const std::vector<Axis>& axes, const std::string& bound,
                             const Parameters& facts, std::size_t limit) const {
  std::vector<std::string> columns;
  std::vector<std::string> order;
  order.reserve(preferences_.size() + axes.size());
  for (const Expression& preference : preferences_) order.push_back(preference.sql + " DESC");
  for (const Axis& axis : axes) {
    columns.push_back(axis.name);
    order.push_back("_" + axis.name);
  }
  return fmt::format("SELECT {} FROM (SELECT * FROM {} LIMIT {}) ORDER BY {} LIMIT {}",
                     fmt::join(columns, ", "), legal(bound + grid_of(axes), facts),
                     preferences_.empty() ? limit : kMostRanked, fmt::join(order, ", "), limit);
}

}  // namespace tilewright
