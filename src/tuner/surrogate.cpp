#include "tuner/surrogate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace tilewright::tuner {
namespace {

// The share of a score's variance that no neighbour explains.
constexpr float kNoise = 0.03F;
// Weights start where two random points are this far apart on all axes together.
constexpr float kTotalWeight = 4;
// Holds the weights near their start while the points are few, on a logarithmic scale.
constexpr double kWeightPrior = 0.5;

void add_scaled(std::vector<float>& sum, float factor, const std::vector<float>& term) {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

}  // namespace

// Half of it is for differing at all: tile sizes are ordered, but far from smooth.
float Surrogate::Axis::distance(std::uint32_t from, std::uint32_t to) const {
  if (from == to) return 0;
  const float steps = std::abs(static_cast<float>(from) - static_cast<float>(to));
  return weight * (0.5F + 0.5F * steps / static_cast<float>(level_count - 1));
}

Surrogate::Surrogate(const std::vector<std::vector<double>>& points)
    : means_(points.size()), variances_(points.size(), 1) {
  for (std::size_t index = 0; !points.empty() && index < points.front().size(); ++index) {
    std::map<double, std::uint32_t> ranks;
    for (const auto& point : points) ranks[point.at(index)];
    if (ranks.size() < 2) continue;
    Axis& axis = axes_.emplace_back();
    axis.index = index;
    for (auto& [value, rank] : ranks) rank = axis.level_count++;
    for (const auto& point : points) axis.levels.push_back(ranks[point[index]]);
  }
  for (Axis& axis : axes_) axis.weight = kTotalWeight / static_cast<float>(axes_.size());
}

void Surrogate::extend(const std::vector<std::vector<double>>& points) {
  Surrogate larger(points);
  for (const Axis& axis : axes_) {
    std::ranges::find(larger.axes_, axis.index, &Axis::index)->weight = axis.weight;
  }
  for (const std::size_t point : known_) larger.add(point);
  *this = std::move(larger);
}

void Surrogate::fit(std::span<const std::size_t> known, std::span<const float> scores) {
  double best = log_likelihood(known, scores);
  for (int sweep = 0; sweep < 2; ++sweep) {
    for (Axis& axis : axes_) {
      for (const float step : {2.0F, 0.5F}) {
        axis.weight *= step;
        const double tried = log_likelihood(known, scores);
        if (tried > best) {
          best = tried;
          break;
        }
        axis.weight /= step;
      }
    }
  }
  known_.clear();
  columns_.clear();
  pivots_.clear();
  std::ranges::fill(variances_, 1);
  for (const std::size_t point : known) add(point);
}

void Surrogate::add(std::size_t point) {
  std::vector<float> column(means_.size(), 1);
  for (const Axis& axis : axes_) {
    std::vector<float> likeness(axis.level_count);
    for (std::uint32_t level = 0; level < axis.level_count; ++level) {
      likeness[level] = std::exp(-axis.distance(axis.levels[point], level));
    }
    for (std::size_t i = 0; i < column.size(); ++i) column[i] *= likeness[axis.levels[i]];
  }
  for (const std::vector<float>& earlier : columns_) add_scaled(column, -earlier[point], earlier);

  const float pivot = std::sqrt(std::max(0.0F, variances_[point]) + kNoise);
  for (std::size_t i = 0; i < column.size(); ++i) {
    column[i] /= pivot;
    variances_[i] -= column[i] * column[i];
  }
  known_.push_back(point);
  pivots_.push_back(pivot);
  columns_.push_back(std::move(column));
}

void Surrogate::predict(std::span<const float> scores) {
  std::ranges::fill(means_, 0);
  for (std::size_t i = 0; i < known_.size(); ++i) {
    add_scaled(means_, (scores[known_[i]] - means_[known_[i]]) / pivots_[i], columns_[i]);
  }
}

float Surrogate::deviation(std::size_t point) const {
  return std::sqrt(std::max(0.0F, variances_[point]));
}

bool Surrogate::differs_on_one_axis(std::size_t a, std::size_t b) const {
  int differences = 0;
  for (const Axis& axis : axes_) {
    if (axis.levels[a] != axis.levels[b] && ++differences > 1) return false;
  }
  return differences == 1;
}

// Of the scores under the present weights, with the weights' prior, up to a constant.
double Surrogate::log_likelihood(std::span<const std::size_t> known,
                                 std::span<const float> scores) const {
  double result = 0;
  for (const Axis& axis : axes_) {
    const double drift = std::log(axis.weight * static_cast<float>(axes_.size()) / kTotalWeight);
    result -= kWeightPrior * drift * drift;
  }
  std::vector<std::vector<double>> factor;
  std::vector<double> residuals;
  for (const std::size_t point : known) {
    std::vector<double> row;
    for (const std::vector<double>& earlier : factor) {
      const std::size_t other = known[row.size()];
      float distance = 0;
      for (const Axis& axis : axes_) {
        distance += axis.distance(axis.levels[point], axis.levels[other]);
      }
      const double explained = std::transform_reduce(row.begin(), row.end(), earlier.begin(), 0.0);
      row.push_back((std::exp(-distance) - explained) / earlier.back());
    }
    const double pivot =
        std::sqrt(1 + kNoise - std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0));
    const double predicted = std::transform_reduce(row.begin(), row.end(), residuals.begin(), 0.0);
    const double residual = residuals.emplace_back((scores[point] - predicted) / pivot);
    result -= std::log(pivot) + residual * residual / 2;
    row.push_back(pivot);
    factor.push_back(std::move(row));
  }
  return result;
}

}  // namespace tilewright::tuner
