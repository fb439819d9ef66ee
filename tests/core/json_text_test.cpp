#include "core/json_text.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "support/refusal.h"

namespace tilewright {
namespace {

TEST(JsonText, KeepsWhatPythonWrote) {
  for (const char* text : {
           R"({"z": 1, "a": [], "m": {}, "t": [true, false, null]})",
           "[0.0, -0.0, 0, 100.0, 0.0001, 1e-05, 2.8e-06, 1000000000000000.0, 1e+16, 5e-324]",
           "[-9223372036854775808, 18446744073709551615]",
           R"(["Zo\u00eb \ud83d\ude00", "a\n\t\"\\/\u0001\u007f"])",
           R"([null, NaN, "NaN \" null", Infinity, null, "\\", -Infinity])",
       }) {
    EXPECT_EQ(dump_json(parse_json(text)), text);
  }
}

TEST(JsonText, ParsingOverATreeLeavesNothingOfIt) {
  const std::vector<std::string> texts{R"({"a": [1, 2, {"b": "c"}], "d": {"e": 1, "f": 2}})",
                                       R"({"a": [1], "d": {"e": "x"}, "g": null})",
                                       R"({"a": {"b": 1}, "g": [], "d": {}})",
                                       R"({"d": 1.5, "a": "text"})",
                                       "[[], {}]",
                                       "{}",
                                       "7"};
  for (const std::string& before : texts) {
    for (const std::string& after : texts) {
      nlohmann::ordered_json tree = parse_json(before);
      parse_json_over(tree, after);
      EXPECT_EQ(dump_json(tree), after);
    }
  }
  nlohmann::ordered_json tree = parse_json(R"({"a": 1, "b": 2})");
  EXPECT_REFUSAL(parse_json_over(tree, R"({"b": 1, "b": 2})"), "twice");
}

TEST(JsonText, AnyFiniteNumberSurvivesExactly) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const auto number = std::bit_cast<double>(random());
    if (!std::isfinite(number)) continue;
    const auto read = parse_json(JsonWriter().number(number).take());
    ASSERT_TRUE(read.is_number_float());
    ASSERT_EQ(read.get<double>(), number);
  }
}

TEST(JsonText, ReplacesBytesThatAreNotUtf8) {
  EXPECT_EQ(JsonWriter().text("a\xFFz").take(), R"("a\ufffdz")");
}

TEST(JsonText, RefusesPastItsLimits) {
  const auto nested = [](std::size_t n) { return std::string(n, '[') + std::string(n, ']'); };
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth)).is_array());
  EXPECT_REFUSAL(parse_json(nested(kMaxJsonDepth + 1)), "nested more than 64");
  EXPECT_REFUSAL(parse_json(nested(400'000)), "nested more than 64");

  std::string wide = "{";
  for (std::size_t i = 0; i <= kMaxJsonKeys; ++i) wide += fmt::format("\"{}\": 0,", i);
  EXPECT_REFUSAL(parse_json(wide), "more than 1024 keys");
}

TEST(JsonText, RefusesWhatItWouldMisread) {
  EXPECT_REFUSAL(parse_json(R"({"a": 1, "a": 2})"), R"("a" is given twice)");
  EXPECT_REFUSAL(parse_json("{} {}"), "not valid JSON");
  EXPECT_REFUSAL(parse_json(std::string_view("{}\0{}", 5)), "NUL");
  EXPECT_REFUSAL(parse_json("\xFF\xFE{"), "UTF-16");
  EXPECT_REFUSAL(parse_json("[1e999]"), "overflow");
  for (const char* text :
       {"", "[NInf]", "[NaN.5]", "[01]", "[1.]", "[\"\xFF\"]", "\"\xF0", "[1,]"}) {
    EXPECT_REFUSAL(parse_json(text), "not valid JSON") << text;
  }
}

TEST(JsonText, NamesTheLineOfAFault) {
  EXPECT_THAT([] { parse_json("{\n\"a\": 1,\n\"b\": oops\n}"); },
              testing::Throws<JsonError>(testing::Property(&JsonError::line, 3)));
}

}  // namespace
}  // namespace tilewright
