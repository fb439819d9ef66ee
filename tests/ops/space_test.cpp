#include "ops/space.h"

#include <gtest/gtest.h>

#include <set>

#include "support/refusal.h"

namespace tilewright {
namespace {

Space tiles() {
  return Space::parse(R"({
    "parameters": {"rows": [64, 32, 128], "stages": [2, 3]},
    "derived": {"bytes": "rows * stages * width", "kib": "bytes / 1024"},
    "constraints": {"fits": "kib <= room"},
    "preferences": {"deep when wide": "stages = 3 AND width > 16"}})",
                      "tiles.json");
}

Space constrained(const std::string& expression) {
  return Space::parse(
      R"({"parameters": {"x": [1, 2, 5]}, "constraints": {"c": ")" + expression + "\"}}", "x.json");
}

TEST(Space, ListsLegalPointsByPreferenceThenByOrderOfValues) {
  const auto point = [](int rows, int stages) {
    return Parameters{{"rows", rows}, {"stages", stages}};
  };
  EXPECT_THAT(tiles().points({{"width", 16}, {"room", 2}}),
              testing::ElementsAre(point(64, 2), point(32, 2), point(32, 3)));
  EXPECT_EQ(tiles().preferred({{"width", 32}, {"room", 4}}), point(32, 3));
  EXPECT_FALSE(tiles().preferred({{"width", 32}, {"room", 0}}));
}

TEST(Space, DerivesValuesFromEarlierOnes) {
  EXPECT_EQ(tiles().derive({{"rows", 64}, {"stages", 3}}, {{"width", 16}}),
            (Parameters{{"bytes", 3072}, {"kib", 3}}));
}

TEST(Space, HoldsNoPointFromOutside) {
  const Parameters facts{{"width", 16}, {"room", 2}};
  EXPECT_TRUE(tiles().contains({{"rows", 64}, {"stages", 2}}, facts));
  for (const Parameters& point : std::vector<Parameters>{{{"rows", 64}, {"stages", 3}},
                                                         {{"rows", 48}, {"stages", 2}},
                                                         {{"rows", 64}},
                                                         {{"rows", 64}, {"1); --", 2}},
                                                         {{"rows", 64}, {"stages", 2}, {"x", 1}}}) {
    EXPECT_FALSE(tiles().contains(point, facts));
  }
}

TEST(Space, RefusesWhatSqlWouldMisread) {
  EXPECT_REFUSAL(constrained("x = 1 || x = 2"), "write OR and AND");
  EXPECT_REFUSAL(constrained("1 <= x <= 4"), "join comparisons with AND");
  EXPECT_REFUSAL(constrained(R"(\"typo\" > 1)"), "the character \"");
  EXPECT_REFUSAL(constrained("x IN (Select 1)"), "subquery");
  EXPECT_REFUSAL(constrained("x) OR (1"), "parentheses");
  EXPECT_REFUSAL(constrained("x --1"), "comment");
  EXPECT_REFUSAL(constrained("typo > 1").points({}), "no such column: typo");
  EXPECT_EQ(
      constrained("(1 << x) >= 4 AND x BETWEEN 1 AND 4 or max(x > 4, x < 0)").points({}).size(), 2);
}

TEST(Space, RefusesBadNamesAndSizes) {
  EXPECT_REFUSAL(Space::parse(R"({"parameters": {"a b": [1]}})", "s.json"), "'a b'");
  EXPECT_REFUSAL(Space::parse(R"({"parameters": {"a": []}})", "s.json"), "with 'a'");
  EXPECT_REFUSAL(Space::parse("{", "s.json"), "s.json");
  std::string axes = R"("a": [0, 1])";
  for (char name = 'b'; name <= 'z'; ++name) axes += fmt::format(R"(, "{}": [0, 1])", name);
  EXPECT_REFUSAL(Space::parse(R"({"parameters": {)" + axes + "}}", "s.json"), "10000000 points");
}

// Seven digits, and so the largest grid that is allowed.
Space digits(const std::string& sections) {
  std::string axes;
  for (char name = 'a'; name <= 'g'; ++name) {
    axes += fmt::format(R"({}"{}": [9, 8, 7, 6, 5, 4, 3, 2, 1, 0])", name == 'a' ? "" : ", ", name);
  }
  return Space::parse(R"({"parameters": {)" + axes + "}, " + sections + "}", "digits.json");
}

TEST(Space, AHugeOneIsCountedSampledAndNeverListed) {
  const Space space = digits(R"("constraints": {"c": "(a + g) % 4 = 1"})");
  EXPECT_EQ(space.count({}, 1000), 1000);
  EXPECT_REFUSAL(space.points({}), "more than 100000 legal configs");
  EXPECT_EQ((Config{"", space.preferred({}).value()}.key()), " a=9 b=9 c=9 d=9 e=9 f=9 g=8");
  EXPECT_EQ(space.preferred({}, {{"a", 2}}).value().at("g"), 7);
  EXPECT_FALSE(space.preferred({}, {{"a", 12}}));

  const Space::Sample sample = space.sample({}, 2000, 1);
  EXPECT_EQ(std::set(sample.points.begin(), sample.points.end()).size(), 2000);
  for (const Parameters& point : sample.points) EXPECT_EQ((point.at("a") + point.at("g")) % 4, 1);
  EXPECT_NEAR(sample.legal_estimate, 2'600'000, 200'000);
  EXPECT_EQ(space.sample({}, 2000, 1).points, sample.points);
  EXPECT_EQ(space.neighbours(space.preferred({}).value(), {}).size(), 5 * 9 + 2 + 2);
}

TEST(Space, ASparseHugeOneIsListedWhole) {
  const Space space = digits(R"("constraints": {"c": "a = b AND b = c AND c = d AND d = e"},
                                "preferences": {"small": "-a"})");
  EXPECT_EQ(space.points({}).size(), 1000);
  EXPECT_EQ(space.preferred({}).value().at("a"), 0);
}

TEST(Space, AWatchEndsALongQueryAndSparesAShortOne) {
  const Space space = digits(R"("constraints": {"c": "a + g < 0"})");
  const Space::Watch watch([] { throw std::range_error("late"); });
  EXPECT_THROW((void)space.preferred({}), std::range_error);
  EXPECT_TRUE(digits(R"("constraints": {})").preferred({}));
}

TEST(Space, RefusesDerivedValuesThatGrowExponentially) {
  std::string chain = R"("derived": {"d0": "a")";
  for (int i = 1; i < 60; ++i) chain += fmt::format(R"(, "d{0}": "d{1} - d{1}")", i, i - 1);
  EXPECT_REFUSAL(digits(chain + "}"), "'derived.d12' has more than 20000 terms");
}

TEST(Space, RefusesADerivedValueThatNoIntHolds) {
  const Space space = Space::parse(
      R"j({"parameters": {"x": [0, 1, 7]}, "derived": {"y": "ceil_div(n, x)"}})j", "s.json");
  EXPECT_EQ(space.derive({{"x", 7}}, {{"n", 15}}).at("y"), 3);
  EXPECT_REFUSAL(space.derive({{"x", 0}}, {{"n", 15}}), "'derived.y' has no value");
  EXPECT_REFUSAL(space.derive({{"x", 1}}, {{"n", 1LL << 31}}), "overflows an int for x=1");
}

}  // namespace
}  // namespace tilewright
