#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/config.h"

namespace tilewright {

class Field;

// A template's parameters, their values, and the SQL expressions that a legal point satisfies.
// Expressions can also name facts: what is known of the problem and the GPU.
class Space {
 public:
  struct Axis {
    std::string name;
    std::vector<std::int64_t> values;  // the first is the default
  };
  struct Expression {
    std::string name;  // of a derived value; else the reason for a constraint or a preference
    std::string sql;
  };

  static constexpr std::int64_t kMaxGridPoints = 10'000'000;
  static constexpr std::size_t kMaxAxes = 32;
  static constexpr std::size_t kMaxExpressions = 64;  // in each section
  // Preferences choose among this many legal points, the first in the order of the values.
  static constexpr std::size_t kMostRanked = 100'000;

  // While one lives, this thread's long queries call `check` every few milliseconds, and end with
  // what it throws.
  class Watch {
   public:
    explicit Watch(std::function<void()> check);
    Watch(Watch&&) = delete;
    ~Watch();

   private:
    std::function<void()> outer_;
  };

  // `origin` names the JSON in errors.
  static Space parse(std::string_view json, const std::string& origin);
  // The same from a part of a document. Its own errors name the key, but not the origin.
  static Space read(const Field& root, const std::string& origin);

  // False for a word that SQL has its own meaning for, such as "group". `name` is lower_snake_case.
  static bool can_name(const std::string& name);

  // One more constraint, which must be safe as SQL.
  void require(Expression constraint) { constraints_.push_back(std::move(constraint)); }

  // Refuses, by key, an expression that SQL cannot read, given facts of these names. Derived values
  // may not use `sizes`.
  void check(const Parameters& constants, const Parameters& sizes) const;

  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }
  [[nodiscard]] std::size_t grid_points() const;
  [[nodiscard]] const std::vector<Expression>& derived() const { return derived_; }
  [[nodiscard]] const std::vector<Expression>& constraints() const { return constraints_; }

  // The legal points, the most preferred first. Throws ErrorKind::unsupported past kMostRanked.
  [[nodiscard]] std::vector<Parameters> points(const Parameters& facts) const;
  // How many there are, counting no further than `most`.
  [[nodiscard]] std::size_t count(const Parameters& facts, std::size_t most) const;
  // The most preferred legal point among those with the values in `kept`.
  [[nodiscard]] std::optional<Parameters> preferred(const Parameters& facts,
                                                    const Parameters& kept = {}) const;
  [[nodiscard]] bool contains(const Parameters& point, const Parameters& facts) const;

  struct Sample {
    std::vector<Parameters> points;
    std::size_t legal_estimate = 0;
  };
  // Up to `count` legal points at random, in a time that does not grow with the grid.
  [[nodiscard]] Sample sample(const Parameters& facts, std::size_t count, std::uint64_t seed) const;
  // The legal points that differ from this one in one parameter.
  [[nodiscard]] std::vector<Parameters> neighbours(const Parameters& point,
                                                   const Parameters& facts) const;

  // The values that follow from a legal point, such as its threads and shared memory. The host and
  // the kernel both take them from here.
  [[nodiscard]] Parameters derive(const Parameters& point, const Parameters& facts) const;

 private:
  [[nodiscard]] std::string relation(const std::string& grid, const Parameters& facts,
                                     std::size_t derived_count) const;
  [[nodiscard]] std::string legal(const std::string& grid, const Parameters& facts) const;
  [[nodiscard]] std::string selection(const std::vector<Axis>& axes, const std::string& bound,
                                      const Parameters& facts, std::size_t limit) const;

  std::string origin_;
  std::vector<Axis> axes_;
  std::vector<Expression> derived_;
  std::vector<std::size_t> depths_;  // of the longest chain of derived values that each one uses
  std::vector<Expression> constraints_;
  std::vector<Expression> preferences_;
};

}  // namespace tilewright
