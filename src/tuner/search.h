#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tuner/surrogate.h"

namespace tilewright::tuner {

// Chooses which points of a space to try, learning from the times so far. After a random start it
// alternates between the best prospect anywhere and the best next to a fast point.
class Search {
 public:
  using Point = std::vector<double>;  // a value on each axis; only their order matters

  Search(const std::vector<Point>& points, std::uint64_t seed);

  // A point that was not taken before, if one is left. Several can await their times.
  std::optional<std::size_t> ask();
  // `points` are those so far, and then more.
  void extend(const std::vector<Point>& points);
  // Takes a point of the caller's own choice.
  void take(std::size_t point);
  // With no time, the point failed.
  void tell(std::size_t point, std::optional<double> time);

 private:
  [[nodiscard]] std::vector<std::size_t> ranking() const;
  void learn(const std::vector<std::size_t>& ranked);
  [[nodiscard]] std::vector<std::size_t> free_neighbours(std::size_t point) const;

  Surrogate surrogate_;
  std::vector<std::size_t> shuffled_;
  std::vector<bool> is_taken_;
  std::vector<std::size_t> taken_;
  std::vector<std::optional<double>> times_;  // infinite for a failure
  std::size_t modelled_ = 0;                  // how many of taken_ the surrogate has seen
  std::size_t next_fit_;
};

struct Found {
  std::size_t evaluated = 0;
  std::optional<std::size_t> best;  // empty if every evaluated point failed
};

// A whole search, one point at a time. A space no larger than `evaluations` is swept.
Found minimise(const std::vector<Search::Point>& points, std::size_t evaluations,
               std::uint64_t seed,
               const std::function<std::optional<double>(std::size_t point)>& evaluate);

}  // namespace tilewright::tuner
