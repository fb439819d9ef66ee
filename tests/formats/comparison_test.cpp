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

  ASSERT_EQ(comparison.lines().size(), 2);
  const Comparison::Cells& device = comparison.lines().begin()->second;
  const Comparison::Cells& host = comparison.lines().rbegin()->second;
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
  EXPECT_THAT(comparison.columns(), testing::ElementsAre(fixture::hopper().name));
  EXPECT_EQ(comparison.lines().begin()->second.at(fixture::hopper().name).median_ms, 2);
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
