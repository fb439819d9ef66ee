#include "formats/comparison.h"

#include <gmock/gmock.h>

#include "support/records.h"

namespace tilewright {
namespace {

TEST(Comparison, NeverSetsDeviceTimesBesideHostTimes) {
  Record ours = fixture::record(fixture::attention(1152), 0.1, 0, fixture::ada());
  Comparison comparison(Side::impl);
  comparison.add(read_row(fixture::foreign_row()));
  comparison.add(row_of(fixture::as_winner(ours)));
  ours.timing = Timing::host;
  ours.samples_ms = {0.2};
  comparison.add(row_of(ours));

  const auto lines = comparison.lines();
  ASSERT_EQ(lines.size(), 2);
  const Comparison::Cells& device = lines.begin()->second;
  const Comparison::Cells& host = lines.rbegin()->second;
  EXPECT_EQ(device.size(), 1);
  EXPECT_EQ(host.at("peer").median_ms, 0.5);
  EXPECT_EQ(host.at("tilewright").median_ms, 0.2);
}

TEST(Comparison, ShowsTheNewestWinnerAndNoLoser) {
  const Problem problem = fixture::attention(1152);
  Comparison comparison(Side::gpu);
  comparison.add(row_of(fixture::as_winner(fixture::record(problem, 2), 20)));
  comparison.add(row_of(fixture::as_winner(fixture::record(problem, 1), 10)));
  comparison.add(row_of(fixture::record(problem, 3, 0, fixture::ada())));
  comparison.add(row_of(fixture::record(problem, 4, 1, fixture::ada())));
  EXPECT_THAT(comparison.columns(), testing::ElementsAre(fixture::hopper().name));
  EXPECT_EQ(comparison.lines().begin()->second.at(fixture::hopper().name).median_ms, 2);
}

class Newest : public testing::Test {
 protected:
  // The one cell, which must not depend on the rows' order.
  static Result cell_of(std::vector<Record> records) {
    std::vector<Result> found;
    for (int round = 0; round < 2; ++round) {
      Comparison comparison(Side::impl);
      for (const Record& record : records) comparison.add(row_of(record));
      for (const auto& [line, cells] : comparison.lines()) found.push_back(cells.begin()->second);
      std::ranges::reverse(records);
    }
    EXPECT_EQ(found.size(), 2);
    EXPECT_EQ(found.at(0).median_ms, found.at(1).median_ms);
    return found.at(0);
  }

  // In a run of its own, that many seconds after the winner.
  static Record at(int second, double median_ms, std::size_t config = 0) {
    Record record = fixture::record(fixture::attention(1152), median_ms, config);
    record.run = std::to_string(second);
    return fixture::later(record, second);
  }

  Record winner = fixture::as_winner(at(0, 1));
};

TEST_F(Newest, IsALaterTimingOrFailureOfTheWinner) {
  EXPECT_EQ(cell_of({at(-1, 3), at(0, 4), winner}).median_ms, 1);
  EXPECT_EQ(cell_of({winner, at(1, 2)}).median_ms, 2);
  EXPECT_EQ(cell_of({winner, fixture::as_failure(at(1, 2))}).status, Status::wrong);
  EXPECT_EQ(cell_of({winner, fixture::as_failure(at(1, 2)), at(2, 3)}).median_ms, 3);
  EXPECT_EQ(cell_of({at(1, 2)}).median_ms, 2);
}

TEST_F(Newest, IsAnotherConfigOnlyOnceTheTemplateHasChanged) {
  EXPECT_EQ(cell_of({winner, fixture::as_failure(at(0, 2, 1))}).median_ms, 1);
  Record other = fixture::as_failure(at(1, 2, 1));
  EXPECT_EQ(cell_of({winner, other}).median_ms, 1);
  other.template_hash = "edited";
  EXPECT_FALSE(cell_of({winner, other}).is_correct);
}

TEST_F(Newest, IsAFailureWhereNoConfigWorked) {
  EXPECT_FALSE(
      cell_of({fixture::as_failure(at(0, 1)), fixture::as_failure(at(0, 1, 1))}).is_correct);
}

TEST_F(Newest, IsABaselinesLatestWhetherOrNotItRanInAFinal) {
  Record finalist = fixture::as_baseline(winner, "cudnn");
  finalist.won = false;
  EXPECT_EQ(cell_of({finalist, fixture::as_baseline(at(1, 2), "cudnn")}).median_ms, 2);
}

TEST_F(Newest, IsNoRowThatCannotBeTrue) {
  EXPECT_EQ(cell_of({winner, fixture::as_future(fixture::as_winner(at(1, 2))), at(2, 0)}).median_ms,
            1);
}

TEST(Comparison, ACandidateDoesNotMakeItsColumnTheOldest) {
  const Record record = fixture::record(fixture::attention(1152));
  Comparison comparison(Side::impl);
  comparison.add(row_of(record));
  comparison.add(row_of(fixture::later(fixture::as_baseline(record, "cudnn"), 1)));
  comparison.add(row_of(fixture::later(fixture::as_winner(record), 2)));
  EXPECT_THAT(comparison.columns(), testing::ElementsAre("pytorch_cudnn", "tilewright"));
}

TEST(Comparison, KeepsASliceApartFromItsCard) {
  Record record = fixture::as_winner(fixture::record(fixture::attention(1152)));
  Comparison comparison(Side::gpu);
  comparison.add(row_of(record));
  record.gpu.sm_count = 16;
  comparison.add(row_of(record));
  EXPECT_THAT(comparison.columns(),
              testing::ElementsAre("Test Hopper SXM", "Test Hopper SXM (16 SMs)"));
}

TEST(Comparison, ARegressionIsPastBothToleranceAndNoise) {
  const auto timed = [](double median, double iqr) {
    Summary summary;
    summary.is_correct = true;
    summary.median_ms = median;
    summary.iqr_ms = iqr;
    return summary;
  };
  EXPECT_TRUE(is_regression(timed(100, 1), timed(105, 1), 0.03));
  EXPECT_FALSE(is_regression(timed(100, 0), timed(102, 0), 0.03));
  EXPECT_FALSE(is_regression(timed(100, 3), timed(105, 3), 0.03));
  EXPECT_TRUE(is_regression(timed(100, 1), Summary{}, 0.03));
  EXPECT_FALSE(is_regression(Summary{}, timed(100, 1), 0.03));
}

}  // namespace
}  // namespace tilewright
