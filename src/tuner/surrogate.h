#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tilewright::tuner {

// A Gaussian process over a finite set of points. Two points are alike if they agree on the axes
// that matter, and how much each axis matters is learnt. Scores are indexed by point.
class Surrogate {
 public:
  explicit Surrogate(const std::vector<std::vector<double>>& points);

  // `points` are those so far, and then more. What has been learnt is kept.
  void extend(const std::vector<std::vector<double>>& points);

  // Learns the axes' weights from these points, and then knows these points alone.
  void fit(std::span<const std::size_t> known, std::span<const float> scores);
  // Knows one more point, in time linear in the number of points and of known ones.
  void add(std::size_t point);
  // Updates mean() from the known points' scores.
  void predict(std::span<const float> scores);

  [[nodiscard]] float mean(std::size_t point) const { return means_[point]; }
  [[nodiscard]] float deviation(std::size_t point) const;

  [[nodiscard]] bool differs_on_one_axis(std::size_t a, std::size_t b) const;

 private:
  struct Axis {
    std::size_t index;                  // among a point's values
    std::vector<std::uint32_t> levels;  // for each point, the rank of its value
    std::uint32_t level_count;
    float weight;

    [[nodiscard]] float distance(std::uint32_t from, std::uint32_t to) const;
  };

  [[nodiscard]] double log_likelihood(std::span<const std::size_t> known,
                                      std::span<const float> scores) const;

  std::vector<Axis> axes_;  // those that vary
  std::vector<std::size_t> known_;
  // A Cholesky factor of the covariance: for each known point, a column over all points.
  std::vector<std::vector<float>> columns_;
  std::vector<float> pivots_;
  std::vector<float> means_;
  std::vector<float> variances_;
};

}  // namespace tilewright::tuner
