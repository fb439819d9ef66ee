#include "ops/space.h"

#include <gtest/gtest.h>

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

}  // namespace
}  // namespace tilewright
