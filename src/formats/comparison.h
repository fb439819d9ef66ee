#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/row.h"

namespace tilewright {

// What the columns of a comparison differ in.
enum class Side : std::uint8_t { impl, gpu, run, file };
constexpr std::array<std::string_view, 4> names_of(Side) { return {"impl", "gpu", "run", "file"}; }

// Rows set side by side, by shape. Its memory grows with the cells, not with the rows.
class Comparison {
 public:
  // What is equal along a line. Times taken in different ways never share one.
  struct Line {
    std::string shape;
    Timing timing = Timing::device;
    std::string gpu;             // empty where the columns are GPUs
    std::string implementation;  // empty where the columns are implementations

    auto operator<=>(const Line&) const = default;
  };
  // By column. A cell is the newest row that fell into it.
  using Cells = std::map<std::string, Summary>;

  explicit Comparison(Side side) : side_(side) {}

  // Passes over the candidates that lost a tuning. `file` matters only with Side::file.
  void add(const Row& row, const std::string& file = {});

  [[nodiscard]] const std::map<Line, Cells>& lines() const { return lines_; }
  // Files in the order given; the others by their first row's time.
  [[nodiscard]] std::vector<std::string> columns() const;

 private:
  Side side_;
  std::map<Line, Cells> lines_;
  std::map<std::string, std::string> order_of_column_;
  std::map<std::pair<Line, std::string>, std::int64_t> final_of_cell_;
};

// Whether `candidate` fails where `reference` passed, or is slower by more than both the relative
// tolerance and the sum of the two interquartile ranges.
bool is_regression(const Summary& reference, const Summary& candidate, double tolerance);

}  // namespace tilewright
