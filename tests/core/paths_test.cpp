#include "core/paths.h"

#include <gmock/gmock.h>

#include <cstdlib>

namespace tilewright {
namespace {

class Paths : public testing::Test {
 protected:
  void TearDown() override {
    set("HOME", home_);
    set("XDG_CACHE_HOME", cache_);
  }

  static void set(const char* name, const std::optional<std::string>& value) {
    value ? setenv(name, value->c_str(), 1) : unsetenv(name);
  }

 private:
  std::optional<std::string> home_ = environment("HOME");
  std::optional<std::string> cache_ = environment("XDG_CACHE_HOME");
};

TEST_F(Paths, TheCacheNeverLiesInTheWorkingFolder) {
  set("HOME", "/somewhere");
  set("XDG_CACHE_HOME", "/elsewhere");
  EXPECT_EQ(cache_folder(), "/elsewhere/tilewright");
  set("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(cache_folder(), "/somewhere/.cache/tilewright");
  for (const auto& home : {std::optional<std::string>{}, std::optional<std::string>{""}}) {
    set("HOME", home);
    EXPECT_TRUE(cache_folder().is_absolute()) << cache_folder();
  }
}

}  // namespace
}  // namespace tilewright
