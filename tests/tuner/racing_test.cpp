#include "tuner/racing.h"

#include <gtest/gtest.h>

namespace tilewright::tuner {
namespace {

Record timed(const std::string& name, const std::vector<double>& samples_ms,
             Status status = Status::ok) {
  Record record;
  record.config.template_name = name;
  record.samples_ms = samples_ms;
  record.status = status;
  return record;
}

std::string names(const std::vector<Record>& records) {
  std::string joined;
  for (const Record& record : records) joined += record.config.template_name;
  return joined;
}

TEST(Leaders, AreTheCorrectOnesNearTheFastest) {
  const std::vector<Record> records{timed("a", {1.04}), timed("b", {0.1}, Status::wrong),
                                    timed("c", {1.0}), timed("d", {1.2}), timed("e", {1.02})};
  EXPECT_EQ(names(leaders(records, {.places = 9, .margin = 0.05})), "cea");
  EXPECT_EQ(names(leaders(records, {.places = 2, .margin = 0.05})), "ce");
  EXPECT_EQ(names(leaders({}, {.places = 2, .margin = 0.05})), "");
}

TEST(PickWinner, AsksForMoreGainWhenTheSamplesScatter) {
  const Config holder{"a", {}};
  const Record challenger = timed("b", {0.98, 0.98, 0.98, 0.98, 0.98});
  EXPECT_EQ(pick_winner(std::vector{timed("a", {1, 1, 1, 1, 1}), challenger}, holder), 1);
  const std::vector scattered{timed("a", {0.9, 0.95, 1, 1.05, 1.1}), challenger};
  EXPECT_EQ(pick_winner(scattered, holder), 0);
  EXPECT_EQ(pick_winner(scattered, std::nullopt), 1);
}

TEST(PickWinner, PassesOverBaselinesAndFailures) {
  std::vector records{timed("", {0.1}), timed("a", {0.2}, Status::wrong)};
  records[0].baseline = "cudnn";
  EXPECT_EQ(pick_winner(records, records[1].config), std::nullopt);
  records.push_back(timed("b", {5}));
  EXPECT_EQ(pick_winner(records, records[1].config), 2);
}

}  // namespace
}  // namespace tilewright::tuner
