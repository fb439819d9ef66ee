#include <gtest/gtest.h>

#include <vector>

#include "core/hash.h"
#include "core/record.h"
#include "support/refusal.h"

namespace tilewright {
namespace {

TEST(Statistics, QuantilesAreThoseOfThePublishedRecords) {
  const Spread spread = spread_of(std::vector<double>{30, 10, 100, 20, 40});
  EXPECT_EQ(spread.p10, 10);
  EXPECT_EQ(spread.p50, 30);
  EXPECT_EQ(spread.p90, 40);
  EXPECT_EQ(spread.mean, 40);
  EXPECT_EQ(spread.iqr, 20);
  EXPECT_TRUE(spread.is_noisy());
  EXPECT_FALSE(spread_of(std::vector<double>{7}).is_noisy());
  EXPECT_DOUBLE_EQ(geometric_mean(std::vector<double>{2, 8}), 4);
  EXPECT_REFUSAL(median({}), "at least one");
}

TEST(Names, TakeAnyCaseAndSuggestTheNearest) {
  EXPECT_EQ(parse_name<Timing>("HOST", "timing"), Timing::host);
  EXPECT_REFUSAL(parse_name<Timing>("devise", "timing"), "did you mean 'device'?");
  EXPECT_REFUSAL(parse_name<Timing>("wall clock", "timing"), "use one of device, host");
}

TEST(Names, ASuggestionIsWhatWasMeant) {
  const std::vector<std::string> names{"batch", "page_size", "heads", "kv_heads", "causal", "fp16"};
  for (const auto& [typed, meant] : {std::pair{"batch_size", "batch"},
                                     {"num_kv_heads", "kv_heads"},
                                     {"kv_head", "kv_heads"},
                                     {"is_causal", "causal"},
                                     {"tile_size", "page_size"}}) {
    EXPECT_EQ(suggest(typed, names), fmt::format("did you mean '{}'?", meant));
  }
  EXPECT_THAT(suggest("fp32", names), testing::StartsWith("use one of"));
}

TEST(Text, OnlyWhatCouldDriveATerminalIsEscaped) {
  EXPECT_EQ(printable("Zoë's µs 漢字"), "Zoë's µs 漢字");
  EXPECT_EQ(printable("a\nb\x1b[1m\x7f\xc2\x9b"), R"(a\nb\u001b[1m\u007f\u009b)");
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), R"(\u202e)");
  EXPECT_EQ(printable("\x9b[\xe2\x80"), R"(\x9b[\xe2\x80)");
}

TEST(Keys, DoNotDependOnTheOrderGiven) {
  EXPECT_EQ((Problem{"op", {{"b", 4096}, {"a", "bf16"}}}.key()), "op a=bf16 b=4096");
  EXPECT_EQ((Config{"tiles", {{"rows", 64}, {"keys", 128}}}.key()), "tiles keys=128 rows=64");
}

// Stored ids and shipped template hashes depend on it.
TEST(Hash, IsXxh3) { EXPECT_EQ(content_hash(""), "99aa06d3014798d86001c324468d497f"); }

TEST(Gpu, ComesFromATarget) {
  EXPECT_EQ(gpu_for_target("SM_90").target(), "sm_90a");
  EXPECT_EQ(gpu_for_target("sm_89").shared_bytes, 99 * 1024);
  EXPECT_REFUSAL(gpu_for_target("sm_75"), "use one of sm_80");
}

TEST(Record, SaysWhenABaselineWasFaster) {
  Record record;
  record.samples_ms = {2};
  record.final = Final{"id", 1, BaselineTime{"cudnn", 3}};
  EXPECT_FALSE(record.faster_baseline());
  record.samples_ms = {4};
  EXPECT_EQ(record.faster_baseline(), (BaselineTime{"cudnn", 3}));
}

TEST(Record, TimestampsAreUtc) { EXPECT_EQ(utc_timestamp(86'399), "1970-01-01T23:59:59Z"); }

}  // namespace
}  // namespace tilewright
