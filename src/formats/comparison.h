#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/newest_result.h"

namespace tilewright {

// What the columns of a comparison differ in.
enum class Side : std::uint8_t { impl, gpu, run, file };
constexpr std::array<std::string_view, 4> names_of(Side) { return {"impl", "gpu", "run", "file"}; }

// Rows set side by side, by shape. Its memory grows with the cells, the runs and the failed
// configs.
class Comparison {
 public:
  // What is equal along a line. Times taken in different ways never share one.
  struct Line {
    std::string shape;
    Timing timing = Timing::device;
    std::string gpu;             // empty where the columns are GPUs; a slice's has its SM count
    std::string implementation;  // empty where the columns are implementations

    auto operator<=>(const Line&) const = default;
  };
  // By column. A cell is the newest result that fell into it.
  using Cells = std::map<std::string, Result>;

  explicit Comparison(Side side) : side_(side) {}
  Comparison(Comparison&&) = delete;

  // Passes over the candidates that lost a tuning. `file` matters only with Side::file.
  void add(const Row& row, const std::string& file = {});

  [[nodiscard]] std::map<Line, Cells> lines() const;
  // Files in the order given; the others by their first row's time.
  [[nodiscard]] std::vector<std::string> columns() const;

 private:
  // Whether a GPU is a slice is known only once every row is in.
  struct Place {
    Line line;  // with its GPU's name and its implementation, whatever the columns are
    int sm_count;
    std::string source;  // the run or the file, where those are the columns

    auto operator<=>(const Place&) const = default;
  };

  [[nodiscard]] std::string gpu_label(const Place& place) const;
  [[nodiscard]] std::string column_of(const Place& place) const;

  Side side_;
  Horizon horizon_;
  struct Gathered {
    NewestResult newest;
    std::string order;  // of its column
  };
  std::map<Place, Gathered> places_;
  std::map<std::string, int> most_sms_;  // by GPU name
  std::map<std::string, std::size_t> file_numbers_;
};

// Whether `candidate` fails where `reference` passed, or is slower by more than both the relative
// tolerance and the sum of the two interquartile ranges.
bool is_regression(const Summary& reference, const Summary& candidate, double tolerance);

}  // namespace tilewright
