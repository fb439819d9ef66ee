#include "tuner/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace tilewright::tuner {
namespace {

constexpr std::size_t kRandomStart = 20;
// The model's cost grows with the square of its points, so past this it keeps the better half.
constexpr std::size_t kMostModelled = 320;
// How many standard deviations of hope a point is granted.
constexpr float kOptimism = 2;
constexpr float kLocalOptimism = 1;

// Scores by rank alone, so that a few very slow points do not drown the differences among the
// fast ones. The logarithm spreads the fast end. Mean 0, deviation 1; higher is better.
std::vector<float> scores_by_rank(std::size_t count) {
  std::vector<float> scores(count);
  for (std::size_t rank = 0; rank < count; ++rank) {
    scores[rank] = -std::log((static_cast<float>(rank) + 1) / (static_cast<float>(count) + 1)) - 1;
  }
  return scores;
}

}  // namespace

Search::Search(const std::vector<Point>& points, std::uint64_t seed)
    : surrogate_(points),
      shuffled_(points.size()),
      is_taken_(points.size()),
      times_(points.size()),
      next_fit_(kRandomStart) {
  std::iota(shuffled_.begin(), shuffled_.end(), 0);
  std::ranges::shuffle(shuffled_, std::mt19937_64(seed));
}

void Search::extend(const std::vector<Point>& points) {
  for (std::size_t point = times_.size(); point < points.size(); ++point) {
    shuffled_.push_back(point);
  }
  is_taken_.resize(points.size());
  times_.resize(points.size());
  surrogate_.extend(points);
}

void Search::take(std::size_t point) {
  if (is_taken_.at(point)) return;
  is_taken_[point] = true;
  taken_.push_back(point);
}

void Search::tell(std::size_t point, std::optional<double> time) {
  take(point);
  times_[point] = time.value_or(std::numeric_limits<double>::infinity());
}

std::optional<std::size_t> Search::ask() {
  std::erase_if(shuffled_, [&](std::size_t point) { return is_taken_[point]; });
  if (shuffled_.empty()) return std::nullopt;
  const std::vector<std::size_t> ranked = ranking();
  std::size_t chosen = shuffled_.front();

  if (ranked.size() >= kRandomStart) {
    learn(ranked);
    std::vector<std::size_t> near;
    if (taken_.size() % 2 == 0) {
      for (std::size_t i = 0; i < std::min(ranked.size(), kRandomStart) && near.empty(); ++i) {
        near = free_neighbours(ranked[i]);
      }
    }
    const float optimism = near.empty() ? kOptimism : kLocalOptimism;
    chosen = *std::ranges::max_element(near.empty() ? shuffled_ : near, {}, [&](std::size_t point) {
      return surrogate_.mean(point) + optimism * surrogate_.deviation(point);
    });
  }
  take(chosen);
  return chosen;
}

// The points with a result, the fastest first.
std::vector<std::size_t> Search::ranking() const {
  std::vector<std::size_t> ranked = taken_;
  std::erase_if(ranked, [&](std::size_t point) { return !times_[point]; });
  std::ranges::stable_sort(ranked, {}, [&](std::size_t point) { return times_[point]; });
  return ranked;
}

void Search::learn(const std::vector<std::size_t>& ranked) {
  // A point that awaits its time keeps the average score, which steers the next choice away.
  std::vector<float> scores(times_.size());
  const std::vector<float> by_rank = scores_by_rank(ranked.size());
  for (std::size_t rank = 0; rank < ranked.size(); ++rank) scores[ranked[rank]] = by_rank[rank];

  if (ranked.size() >= next_fit_) {
    const std::size_t kept = ranked.size() < kMostModelled ? ranked.size() : kMostModelled / 2;
    surrogate_.fit(std::span(ranked).first(kept), scores);
    next_fit_ = ranked.size() + std::min(ranked.size(), kMostModelled) / 2;
    modelled_ = taken_.size();
    for (const std::size_t point : taken_) {
      if (!times_[point]) surrogate_.add(point);
    }
  }
  for (; modelled_ < taken_.size(); ++modelled_) surrogate_.add(taken_[modelled_]);
  surrogate_.predict(scores);
}

std::vector<std::size_t> Search::free_neighbours(std::size_t point) const {
  std::vector<std::size_t> neighbours;
  for (const std::size_t other : shuffled_) {
    if (surrogate_.differs_on_one_axis(point, other)) neighbours.push_back(other);
  }
  return neighbours;
}

Found minimise(const std::vector<Search::Point>& points, std::size_t evaluations,
               std::uint64_t seed,
               const std::function<std::optional<double>(std::size_t point)>& evaluate) {
  Search search(points, seed);
  Found found;
  double best_time = std::numeric_limits<double>::infinity();
  for (; found.evaluated < std::min(evaluations, points.size()); ++found.evaluated) {
    const std::size_t point = evaluations >= points.size() ? found.evaluated : search.ask().value();
    const std::optional<double> time = evaluate(point);
    search.tell(point, time);
    if (time && *time < best_time) {
      best_time = *time;
      found.best = point;
    }
  }
  return found;
}

}  // namespace tilewright::tuner
