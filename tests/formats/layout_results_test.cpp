#include "formats/layout_results.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

Json two_results() {
  const std::vector<LayoutTrial> trials{
      {"hnd", {{"copy", {5, 1, 2, 4, 3}}, {"attention_kernel", {10, 10}}}, {1, 9, 2, 8}, {9, 16}},
      {"other", {{"attention_kernel", {7}}}, {1, 9, 2, 8}, {9, 16}, 0.5, 0.25}};
  return layout_results(trials, "tilewright");
}

std::vector<std::string> keys_of(const Json& object) {
  std::vector<std::string> keys;
  for (const auto& item : object.items()) keys.push_back(item.key());
  return keys;
}

TEST(LayoutResults, AreInSecondsWithInterpolatedPercentiles) {
  const Json results = two_results();
  const Json& copy = results[0]["timings"]["copy"];
  EXPECT_EQ(copy["count"], 5);
  EXPECT_DOUBLE_EQ(copy["p50_s"], 0.003);
  EXPECT_DOUBLE_EQ(copy["p90_s"], 0.0046);
  EXPECT_DOUBLE_EQ(copy["min_s"], 0.001);
  EXPECT_DOUBLE_EQ(results[0]["layout_attention_total_mean_s"], 0.013);
  EXPECT_DOUBLE_EQ(results[1]["timings"]["attention_kernel"]["p99_s"], 0.007);
  EXPECT_EQ(results[1]["reference_backend"], "tilewright:hnd");
  EXPECT_EQ(results[1]["reference_diff"], (Json{{"max", 0.5}, {"mean", 0.25}}));
}

TEST(LayoutResults, HaveThePublishedKeysInOrder) {
  const auto path =
      std::filesystem::path(TILEWRIGHT_SOURCE_FOLDER) / "../shared/records/layout_study.json";
  std::ifstream file(path);
  if (!file) GTEST_SKIP() << "the published study is not at " << path;
  const Json theirs = Json::parse(file)["results"][0], ours = two_results()[0];
  EXPECT_EQ(keys_of(ours), keys_of(theirs));
  EXPECT_EQ(keys_of(ours["timings"]["attention_kernel"]),
            keys_of(theirs["timings"]["attention_kernel"]));
}

}  // namespace
}  // namespace tilewright
