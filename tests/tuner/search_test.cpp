#include "tuner/search.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <set>

#include "core/error.h"
#include "formats/t4.h"
#include "support/scratch_folder.h"

namespace tilewright::tuner {
namespace {

std::vector<Search::Point> grid(int axes, int levels) {
  std::vector<Search::Point> points{{}};
  for (int axis = 0; axis < axes; ++axis) {
    std::vector<Search::Point> longer;
    for (const Search::Point& point : points) {
      for (int level = 0; level < levels; ++level) longer.emplace_back(point).push_back(level);
    }
    points = longer;
  }
  return points;
}

TEST(Search, OffersEachPointOnceEvenWithTimesOutstanding) {
  const std::vector<Search::Point> points = grid(3, 8);
  Search search(points, 1);
  search.take(17);
  std::set<std::size_t> seen{17};
  while (const std::optional<std::size_t> point = search.ask()) {
    EXPECT_TRUE(seen.insert(*point).second);
    if (*point % 7 == 1) search.tell(*point, std::nullopt);
    if (*point % 7 > 1) search.tell(*point, 1 + static_cast<double>(*point));
  }
  EXPECT_EQ(seen.size(), points.size());
}

// Each axis has a random cost for each level, and one level of the first always fails. A random
// search would find the best of these 7,776 points once in 65 runs.
TEST(Search, LearnsARuggedSpace) {
  const std::vector<Search::Point> points = grid(5, 6);
  int hits = 0;
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<double> costs(30);
    for (double& cost : costs) cost = 1 + static_cast<double>(random() % 1000) / 2000;
    const auto evaluate = [&](std::size_t index) -> std::optional<double> {
      if (points[index][0] == 2) return std::nullopt;
      double time = 1;
      for (int axis = 0; axis < 5; ++axis)
        time *= costs[6 * axis + std::lround(points[index][axis])];
      return time;
    };
    const Found found = minimise(points, 120, seed, evaluate);
    EXPECT_EQ(found.evaluated, 120);
    const Found swept = minimise(points, points.size(), seed, evaluate);
    hits += evaluate(found.best.value()) == evaluate(swept.best.value()) ? 1 : 0;
  }
  EXPECT_GE(hits, 9);
}

TEST(Search, RepeatsItselfForOneSeed) {
  const auto path_for = [](std::uint64_t seed) {
    std::vector<std::size_t> path;
    minimise(grid(4, 5), 50, seed, [&](std::size_t point) {
      path.push_back(point);
      return std::optional(std::sin(point) + 2);
    });
    return path;
  };
  EXPECT_EQ(path_for(3), path_for(3));
  EXPECT_NE(path_for(3), path_for(4));
}

TEST(Search, FindsNothingWhereEverythingFails) {
  const Found found = minimise(grid(2, 8), 40, 0, [](std::size_t) { return std::nullopt; });
  EXPECT_EQ(found.evaluated, 40);
  EXPECT_EQ(found.best, std::nullopt);
}

RecordedSpace read_text(const std::string& text) {
  return read_t4(ScratchFolder().write("space.json", text));
}

TEST(T4, RanksValuesOfAnyTypeAndKeepsFailures) {
  const RecordedSpace space = read_text(R"({"metadata": {"timeunit": "seconds"}, "results": [
    {"configuration": {"x": 64, "y": "b"}, "invalidity": "correct",
     "measurements": [{"name": "power", "value": 9}, {"name": "time", "value": 0.5}]},
    {"configuration": {"y": "a", "x": 128}, "invalidity": "compile",
     "measurements": [{"name": "time", "value": "CompilationFailedConfig"}]}]})");
  EXPECT_EQ(space.points, (std::vector<Search::Point>{{0, 1}, {1, 0}}));
  EXPECT_THAT(space.times_ms, testing::ElementsAre(500, std::nullopt));
}

TEST(T4, TakesTheObjectiveInItsUnitAndRanksStringsAsNumbers) {
  const RecordedSpace space = read_text(R"({"results": [
    {"configuration": {"x": "128"}, "objectives": ["Kernel"], "measurements": [
      {"name": "time", "value": 9}, {"name": "Kernel", "value": 103, "unit": "Microseconds"}]},
    {"configuration": {"x": "16"}, "objectives": ["Kernel"], "measurements": [
      {"name": "Kernel", "value": "2.5", "unit": "s"}]},
    {"configuration": {"x": "2"}, "objectives": ["speed"], "measurements": [
      {"name": "speed", "value": 70, "unit": "GFLOP/s"}, {"name": "time", "value": 4}]}]})");
  EXPECT_EQ(space.points, (std::vector<Search::Point>{{2}, {1}, {0}}));
  EXPECT_THAT(space.times_ms, testing::ElementsAre(0.103, 2500, 4));
}

TEST(T4, NamesWhatIsWrong) {
  const auto refuses = [](const std::string& text, const std::string& reason) {
    EXPECT_THAT([&] { read_text(text); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(reason)));
  };
  refuses("{", ".json");
  std::string cache = R"({"cache": {)";
  for (int i = 0; i < 2000; ++i) cache += fmt::format(R"("{}": {{"time": 1}},)", i);
  refuses(cache, "is not a T4 file: it has no 'results'; it looks like Kernel Tuner's cache");
  refuses(R"({"results": []})", "at least one result");
  refuses(R"({"results": [{"configuration": {}, "measurements": []}]})", "\"time\"");
  refuses(R"({"metadata": {"timeunit": "weeks"}, "results": []})", "weeks");
}

}  // namespace
}  // namespace tilewright::tuner
