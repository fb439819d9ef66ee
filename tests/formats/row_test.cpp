#include "formats/row.h"

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <locale>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>

#include "core/json_text.h"
#include "formats/jsonl.h"
#include "support/records.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;
using testing::ElementsAre;

Record winner() { return fixture::as_winner(fixture::record(fixture::attention(1152))); }

std::vector<std::string> keys_of(const Json& object) {
  std::vector<std::string> keys;
  for (const auto& member : object.items()) keys.push_back(member.key());
  return keys;
}

std::string edited(const std::string& row, const std::string& pointer, const Json& value) {
  Json json = parse_json(row);
  json[Json::json_pointer(pointer)] = value;
  return dump_json(json);
}

std::string read_all(const std::string& text) {
  std::istringstream input(text);
  RowReader reader(input, "rows.jsonl");
  std::string rows;
  while (const auto row = reader.next()) rows += row->text + "\n";
  return rows;
}

TEST(Row, HasThePublishedKeysInOrder) {
  const Json row = parse_json(format_row(winner()));
  EXPECT_THAT(keys_of(row),
              ElementsAre("ts", "run", "impl", "tags", "wl", "env", "lat_ms", "compile_ms",
                          "peak_bytes", "ok", "absmax", "corr", "err", "tuning"));
  EXPECT_EQ(dump_json(row["wl"]),
            R"({"name": "flux_L128", "batch": 1, "seq_len": 1152, "heads": 24, "head_dim": 128, )"
            R"("dtype": "bfloat16", "device": "cuda", "seed": 0})");
  EXPECT_THAT(keys_of(row["env"]), ElementsAre("torch", "cuda", "gpu", "sm", "py", "plat"));
  EXPECT_EQ(dump_json(row["lat_ms"]),
            R"({"p10": 0.99, "p50": 1.0, "p90": 1.0, "mean": 1.0, "iqr": 0.010000000000000009, )"
            R"("raw_times": [1.01, 1.0, 0.99], "has_warnings": false, "reps": 3, "warmup": 2})");
  EXPECT_EQ(dump_json(row["corr"]),
            R"({"ok": true, "rtol": 0.02, "atol": 0.02, "absmax": 0.0625, "mae": 0.0, )"
            R"("mse": 2.8e-06, "ref": "sdpa_math_fp32"})");
  EXPECT_EQ(row["env"]["sm"], "9.0");
  EXPECT_EQ(row["absmax"], 0.0625);
}

TEST(Row, SpellsRotaryAsPublished) {
  EXPECT_EQ(
      dump_json(parse_json(format_row(fixture::record(fixture::rotary(128))))["wl"]),
      R"({"name": "cuda_B1_S128_H8_D64_R32", "batch": 1, "seqlen": 128, "num_heads": 8, )"
      R"("head_dim": 64, "rotary_dim": 32, "dtype": "bfloat16", "device": "cuda", "seed": 0})");
}

TEST(Row, OnlyAWinnerHasThePlainName) {
  Record record = winner();
  EXPECT_EQ(implementation_name(record, true), "tilewright");
  EXPECT_EQ(implementation_name(record, false), "tilewright[" + record.config.key() + "]");
  record.workload.problem.values["precision"] = "int8";
  EXPECT_EQ(implementation_name(record, true), "tilewright_int8");
  record.timing = Timing::host;
  EXPECT_EQ(implementation_name(fixture::as_baseline(record, "cudnn"), false),
            "pytorch_cudnn_host");
}

TEST(Row, AnErrorHasNoFiguresAndAWrongResultKeepsThem) {
  Record record = fixture::record(fixture::attention(1152));
  record.message = "line 1\nline 2";
  record.status = Status::crashed;
  EXPECT_THAT(format_row(record),
              testing::HasSubstr(R"("lat_ms": null, "compile_ms": null, "peak_bytes": null, )"
                                 R"("ok": false, "absmax": null, "corr": {}, )"
                                 R"("err": {"type": "crashed", "msg": "line 1\nline 2"})"));
  record.status = Status::wrong;
  record.accuracy->errors[0].second = NAN;
  const std::string text = format_row(record);
  EXPECT_THAT(text, testing::HasSubstr(R"("ok": false, "absmax": NaN, "corr": {"ok": false)"));
  EXPECT_THAT(text, testing::HasSubstr(R"("err": null)"));
  EXPECT_EQ(read_row(text).text, text);
}

TEST(Row, AnyRecordSurvivesTheRoundTrip) {
  const std::array seeds{fixture::record(fixture::rotary(100)),
                         fixture::record(fixture::attention(77, {{"causal", 1}, {"kv_heads", 8}}))};
  std::mt19937 random(2);
  const auto coin = [&] { return random() % 2 == 0; };
  for (int i = 0; i < 300; ++i) {
    Record record = seeds.at(i % 2);
    record.status = static_cast<Status>(random() % names_of(Status{}).size());
    record.timing = coin() ? Timing::host : Timing::device;
    record.samples_ms.push_back(std::ldexp(random(), -static_cast<int>(random() % 60)));
    if (coin()) record = fixture::as_baseline(record, "eager");
    if (coin()) record.accuracy.reset();
    if (coin()) record.compile_ms.reset();
    if (coin()) record.message = "'); DROP TABLE records; -- \"Zoë\"\r\n";
    if (coin()) record.warnings = {"throttled"};
    if (coin()) record.workload.conditions = {Layout::fused_qkv, Load::sustained, 7};
    if (coin()) record.final = Final{"f", 1'800'000'000'000'000, BaselineTime{"cudnn", 0.1}};
    record.won = record.final && record.can_win();
    ASSERT_EQ(parse_row(format_row(record)), record) << format_row(record);
  }
}

TEST(Row, CutsAHugeMessageAtACharacter) {
  Record record = fixture::record(fixture::attention(1152));
  record.status = Status::compile_failed;
  while (record.message.size() < 2 * kMaxRowBytes) record.message += "€";
  EXPECT_EQ(parse_row(format_row(record)).message, record.message.substr(0, kMaxMessageBytes - 1));
}

TEST(Row, IgnoresTheHostsLocale) {
  struct German : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
    [[nodiscard]] char do_thousands_sep() const override { return '.'; }
    [[nodiscard]] std::string do_grouping() const override { return "\3"; }
  };
  const std::string expected = format_row(winner());
  const std::locale before = std::locale::global({std::locale::classic(), new German});
  EXPECT_EQ(read_row(format_row(winner())).text, expected);
  std::locale::global(before);
}

TEST(Row, RefusalsNameTheKey) {
  const std::string row = format_row(winner());
  EXPECT_REFUSAL(read_row(edited(row, "/tuning/format", 2)), "format 2");
  EXPECT_REFUSAL(read_row(edited(row, "/tuning/op", "atention")), "did you mean 'attention'");
  EXPECT_REFUSAL(read_row(edited(row, "/tuning/config/x", "1; }")), "'tuning.config.x' must be");
  EXPECT_REFUSAL(read_row(edited(row, "/wl/seq_len", -1)), "seq_len");
  EXPECT_REFUSAL(read_row(edited(row, "/lat_ms/raw_times/0", -1)), "'lat_ms.raw_times[]'");
  EXPECT_REFUSAL(read_row(edited(row, "/lat_ms", nullptr)), "'lat_ms' must be timings");
  EXPECT_REFUSAL(read_row(edited(row, "/ok", false)), "'ok' must be true");
  EXPECT_REFUSAL(read_row(edited(row, "/tags/timing", "host")), "can have won");
  EXPECT_REFUSAL(read_row("[1]"), "must be an object");
  EXPECT_REFUSAL(read_row("{}"), "'wl' is missing");
}

TEST(Row, MayHavePassedThroughATable) {
  const std::string row = format_row(winner());
  for (const auto& [pointer, value] :
       std::vector<std::pair<std::string, Json>>{{"/peak_bytes", 1048576.0},
                                                 {"/wl/seq_len", 1152.0},
                                                 {"/wl/seed", 0.0},
                                                 {"/ok", 1.0},
                                                 {"/wl/kv_heads", nullptr},
                                                 {"/corr/absmax_q", nullptr},
                                                 {"/tuning/baseline", nullptr},
                                                 {"/tuning/config/of_another_template", nullptr},
                                                 {"/tuning/final/finished_us", 1.0}}) {
    EXPECT_EQ(read_row(edited(row, pointer, value)).text, row) << pointer;
  }
  EXPECT_REFUSAL(read_row(edited(row, "/peak_bytes", 0.5)), "a whole number");

  Record wrong = fixture::record(fixture::attention(1152));
  wrong.status = Status::wrong;
  wrong.accuracy->errors[0].second = NAN;
  EXPECT_EQ(read_row(edited(format_row(wrong), "/corr/absmax", nullptr)).text, format_row(wrong));
  EXPECT_EQ(read_row(edited(fixture::foreign_row(), "/wl/seqlen", nullptr)).summary.problem_key,
            fixture::attention(1152).key());
}

TEST(Row, ATimeWithAnyZoneIsReadAsUtc) {
  const std::string row = format_row(winner());
  for (const char* time : {"2025-11-10 22:11:46Z", "2025-11-10T22:11:46.25+00:00",
                           "2025-11-11T03:41:46+05:30", "2025-11-10T17:11:46-0500"}) {
    EXPECT_EQ(read_row(edited(row, "/ts", time)).text, row) << time;
    const Row foreign = read_row(edited(fixture::foreign_row(), "/ts", time));
    EXPECT_EQ(foreign.summary.timestamp, "2025-11-10T22:11:46Z");
    EXPECT_THAT(foreign.text, testing::HasSubstr(time));
  }
}

TEST(ForeignRow, KeepsItsTextAndIsKnownByShape) {
  const Row row = read_row(fixture::foreign_row());
  EXPECT_EQ(row.text, fixture::foreign_row());
  EXPECT_FALSE(row.record);
  EXPECT_EQ(row.summary.problem_key, fixture::attention(1152).key());
  EXPECT_EQ(row.summary.timing, Timing::host);
  EXPECT_EQ(row.summary.median_ms, 0.5);
}

TEST(ForeignRow, IsKeptWhenNoOpOfOursTakesIt) {
  for (const auto& [pointer, value] : {std::pair{"/wl/spatial_shapes", parse_json("[[1, 2]]")},
                                       {"/wl/dtype", "float64"},
                                       {"/wl/device", "cpu"}}) {
    const std::string text = edited(fixture::foreign_row(), pointer, value);
    EXPECT_EQ(read_row(text).text, text);
    EXPECT_EQ(read_row(text).summary.problem_key, dump_json(parse_json(text)["wl"]));
  }
}

TEST(RowReader, PassesOverWhatEditorsAdd) {
  const std::string row = format_row(winner());
  EXPECT_EQ(read_all("\xEF\xBB\xBF" + row + "\r\n\r\n \t\n| " + row + " | |"),
            row + "\n" + row + "\n");
  EXPECT_EQ(read_all(""), "");
}

TEST(RowReader, KeepsOrderAndLineNumbersInALongInput) {
  std::string rows;
  for (int i = 1; i <= 3000; ++i) rows += fixture::foreign_row(i) + "\n";
  EXPECT_TRUE(read_all(rows) == rows);
  EXPECT_REFUSAL(read_all(rows + "oops\n" + rows + "oops"), "rows.jsonl:3001: ");
}

TEST(RowReader, NamesTheLine) {
  const std::string row = format_row(winner()) + "\n";
  EXPECT_REFUSAL(read_all(row + "\n" + row.substr(0, 50)), "rows.jsonl:3: not valid JSON");
  EXPECT_REFUSAL(read_all(row + std::string(2 * kMaxRowBytes, ' ')),
                 "rows.jsonl:2: the line is longer");
  EXPECT_REFUSAL(read_all(edited(row, "/ts", "2025-11-10T23:11:46")), ":1: 'ts' must be a time");
  EXPECT_REFUSAL(read_all("{\n  \"ts\": 1\n}"), "rows.jsonl:1: not JSONL");
}

TEST(RowReader, RefusesADatePastTomorrow) {
  const std::string row = format_row(winner());
  const auto in_days = [](int days) { return utc_timestamp(std::time(nullptr) + days * 86'400L); };
  EXPECT_THAT(read_all(edited(row, "/ts", in_days(1))), testing::HasSubstr("tilewright"));
  EXPECT_REFUSAL(read_all(edited(row, "/ts", in_days(3))), "past tomorrow");
  EXPECT_REFUSAL(read_all(edited(fixture::foreign_row(), "/ts", "2200-01-01T00:00:00Z")),
                 "rows.jsonl:1: 'ts' is 2200-01-01T00:00:00Z");
  EXPECT_REFUSAL(read_all(edited(row, "/tuning/final/finished_us", 7'258'118'400'000'000)),
                 "'tuning.final.finished_us' is 2200-01-01");
}

TEST(RowReader, RefusesAPassWithAnImpossibleTime) {
  const std::string row = format_row(winner());
  for (const double time : {0.0, 1e-30, 1e300}) {
    EXPECT_REFUSAL(read_all(edited(row, "/lat_ms/raw_times/1", time)),
                   "rows.jsonl:1: 'lat_ms.raw_times' has the impossible time");
  }
  EXPECT_REFUSAL(
      read_all(edited(row, "/tuning/final/fastest_baseline", {{"name", "cudnn"}, {"p50", 0}})),
      "fastest_baseline.p50' has the impossible time");
  EXPECT_EQ(read_all(fixture::foreign_row(0)), fixture::foreign_row(0) + "\n");
}

TEST(PublishedRecords, AreReadBackByteForByteAndMatchOurSuites) {
  const auto folder = std::filesystem::path(TILEWRIGHT_SOURCE_FOLDER) / "../shared/records";
  if (!std::filesystem::exists(folder))
    GTEST_SKIP() << "the published records are not in " << folder;
  std::map<std::string, std::string> key_of_name;
  for (const char* suite : {"flux", "rotary"}) {
    for (const Workload& each : load_suite(suite).workloads)
      key_of_name[each.name] = each.problem.key();
  }
  for (const char* name : {"fa3_l40s", "rotary_eager", "sage_errors", "xformers_l4"}) {
    const std::string path = folder / (std::string(name) + ".jsonl");
    EXPECT_EQ(read_all(contents_of(path)), contents_of(path));
    for (RowFiles rows({path}); const auto row = rows.next();) {
      EXPECT_EQ(row->summary.problem_key, key_of_name[row->summary.workload_name]);
    }
  }
  EXPECT_EQ(read_all(contents_of(folder / "wrapped.txt")), contents_of(folder / "fa3_l40s.jsonl"));
}

}  // namespace
}  // namespace tilewright
